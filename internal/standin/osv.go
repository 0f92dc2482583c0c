package standin

import (
	"archive/zip"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/soloist/soloist/index/version"
)

// OSV's own limits.
const (
	maxBatchQueries = 1000
	defaultPageSize = 1000
)

// An Advisory is a short way to write an OSV record with one range of one Maven package.
type Advisory struct {
	ID, Summary       string
	Aliases           []string
	Package           string
	Introduced, Fixed string // an empty one is open
	Vector            string // CVSS 3
	Modified          time.Time
	Withdrawn         bool
}

type osvPackage struct {
	Ecosystem string `json:"ecosystem"`
	Name      string `json:"name"`
}

type osvEvent struct {
	Introduced   string `json:"introduced,omitempty"`
	Fixed        string `json:"fixed,omitempty"`
	LastAffected string `json:"last_affected,omitempty"`
}

type osvRange struct {
	Type   string     `json:"type"`
	Events []osvEvent `json:"events"`
}

type osvAffected struct {
	Package  osvPackage `json:"package"`
	Ranges   []osvRange `json:"ranges"`
	Versions []string   `json:"versions,omitempty"`
}

type osvSeverity struct {
	Type  string `json:"type"`
	Score string `json:"score"`
}

type osvRecord struct {
	ID        string        `json:"id"`
	Modified  string        `json:"modified"`
	Withdrawn string        `json:"withdrawn,omitempty"`
	Summary   string        `json:"summary,omitempty"`
	Aliases   []string      `json:"aliases,omitempty"`
	Severity  []osvSeverity `json:"severity,omitempty"`
	Affected  []osvAffected `json:"affected,omitempty"`
	raw       []byte
}

// OSV is an OSV API. Its URL is the server's root.
type OSV struct {
	*Server
	lock      sync.RWMutex
	records   map[string]osvRecord
	byPackage map[osvPackage][]string
	paging    OSVPaging
}

// OSVPaging says how the results of a query are paged.
type OSVPaging struct {
	Size      int  // advisories on a page; 0 means OSV's 1,000
	TokenOnly bool // the first page holds nothing but a token, as when OSV runs out of time
	Repeat    bool // every page is the first, with the same token
}

// NewOSV returns an API with these advisories.
func NewOSV(advisories ...Advisory) *OSV {
	o := &OSV{Server: newServer(), records: map[string]osvRecord{}, byPackage: map[osvPackage][]string{}}
	o.Publish(advisories...)
	o.routes.HandleFunc("POST /v1/querybatch", o.queryBatch)
	o.routes.HandleFunc("POST /v1/query", o.query)
	o.routes.HandleFunc("GET /v1/vulns/{id}", o.vuln)
	return o
}

// Publish adds advisories, or replaces those with the same ids.
func (o *OSV) Publish(advisories ...Advisory) {
	for _, a := range advisories {
		events := []osvEvent{{Introduced: cmp.Or(a.Introduced, "0")}}
		if a.Fixed != "" {
			events = append(events, osvEvent{Fixed: a.Fixed})
		}
		record := osvRecord{
			ID: a.ID, Modified: a.Modified.UTC().Format(time.RFC3339Nano), Summary: a.Summary, Aliases: a.Aliases,
			Affected: []osvAffected{{Package: osvPackage{"Maven", a.Package}, Ranges: []osvRange{{"ECOSYSTEM", events}}}},
		}
		if a.Vector != "" {
			record.Severity = []osvSeverity{{"CVSS_V3", a.Vector}}
		}
		if a.Withdrawn {
			record.Withdrawn = record.Modified
		}
		record.raw, _ = json.Marshal(record) // it holds only strings
		o.store(record)
	}
}

// PublishJSON adds a record in OSV's format.
func (o *OSV) PublishJSON(data []byte) error {
	record := osvRecord{raw: data}
	if err := json.Unmarshal(data, &record); err != nil {
		return fmt.Errorf("read an OSV record: %w", err)
	}
	o.store(record)
	return nil
}

func (o *OSV) store(record osvRecord) {
	o.lock.Lock()
	defer o.lock.Unlock()
	o.records[record.ID] = record
	for _, affected := range record.Affected {
		if ids := o.byPackage[affected.Package]; !slices.Contains(ids, record.ID) {
			o.byPackage[affected.Package] = append(ids, record.ID)
		}
	}
}

// SetPaging changes how results are paged.
func (o *OSV) SetPaging(paging OSVPaging) {
	o.lock.Lock()
	defer o.lock.Unlock()
	o.paging = paging
}

// WriteDump writes every record, withdrawn ones too, as OSV's all.zip has them.
func (o *OSV) WriteDump(w io.Writer) error {
	o.lock.RLock()
	defer o.lock.RUnlock()
	archive := zip.NewWriter(w)
	for _, id := range slices.Sorted(maps.Keys(o.records)) {
		entry, err := archive.Create(id + ".json")
		if err == nil {
			_, err = entry.Write(o.records[id].raw)
		}
		if err != nil {
			return fmt.Errorf("write %s to the dump: %w", id, err)
		}
	}
	return archive.Close()
}

type osvQuery struct {
	Package   osvPackage `json:"package"`
	Version   string     `json:"version"`
	PageToken string     `json:"page_token"`
}

// Like OSV, a result leaves out what is empty.
type osvResult[T any] struct {
	Vulns []T    `json:"vulns,omitempty"`
	Next  string `json:"next_page_token,omitempty"`
}

func (o *OSV) queryBatch(w http.ResponseWriter, r *http.Request) {
	var request struct{ Queries []osvQuery }
	if err := json.NewDecoder(r.Body).Decode(&request); err != nil || len(request.Queries) > maxBatchQueries {
		http.Error(w, `{"code":3,"message":"invalid request, or too many queries"}`, http.StatusBadRequest)
		return
	}
	var reply struct {
		Results []osvResult[osvRecord] `json:"results"`
	}
	for _, query := range request.Queries {
		page := o.find(query)
		for i, record := range page.Vulns {
			page.Vulns[i] = osvRecord{ID: record.ID, Modified: record.Modified}
		}
		reply.Results = append(reply.Results, page)
	}
	writeJSON(w, reply)
}

func (o *OSV) query(w http.ResponseWriter, r *http.Request) {
	var query osvQuery
	if err := json.NewDecoder(r.Body).Decode(&query); err != nil {
		http.Error(w, `{"code":3,"message":"invalid request"}`, http.StatusBadRequest)
		return
	}
	page := o.find(query)
	reply := osvResult[json.RawMessage]{Next: page.Next}
	for _, record := range page.Vulns {
		reply.Vulns = append(reply.Vulns, record.raw)
	}
	writeJSON(w, reply)
}

func (o *OSV) vuln(w http.ResponseWriter, r *http.Request) {
	o.lock.RLock()
	record, known := o.records[r.PathValue("id")]
	o.lock.RUnlock()
	if !known {
		http.Error(w, `{"code":5,"message":"no such record"}`, http.StatusNotFound)
		return
	}
	writeJSON(w, json.RawMessage(record.raw))
}

func (o *OSV) find(query osvQuery) osvResult[osvRecord] {
	o.lock.RLock()
	defer o.lock.RUnlock()
	if o.paging.TokenOnly && query.PageToken == "" {
		return osvResult[osvRecord]{Next: "0"}
	}
	var page osvResult[osvRecord]
	for _, id := range o.byPackage[query.Package] {
		if record := o.records[id]; record.Withdrawn == "" && slices.ContainsFunc(record.Affected, query.matches) {
			page.Vulns = append(page.Vulns, record)
		}
	}
	start, _ := strconv.Atoi(query.PageToken)
	if o.paging.Repeat {
		start, page.Next = 0, "0"
	}
	page.Vulns = page.Vulns[min(max(start, 0), len(page.Vulns)):]
	if size := cmp.Or(o.paging.Size, defaultPageSize); len(page.Vulns) > size {
		page.Vulns, page.Next = page.Vulns[:size], strconv.Itoa(start+size)
	}
	return page
}

// matches reads events in the order written: each introduced with the bound that follows it.
func (q osvQuery) matches(affected osvAffected) bool {
	if affected.Package != q.Package {
		return false
	}
	found := q.Version == "" || slices.Contains(affected.Versions, q.Version)
	for _, r := range affected.Ranges {
		for i, event := range r.Events {
			var end osvEvent
			if i+1 < len(r.Events) {
				end = r.Events[i+1]
			}
			found = found || (event.Introduced == "0" || event.Introduced != "" && version.CompareMaven(q.Version, event.Introduced) >= 0) &&
				(end.Fixed == "" || version.CompareMaven(q.Version, end.Fixed) < 0) &&
				(end.LastAffected == "" || version.CompareMaven(q.Version, end.LastAffected) <= 0)
		}
	}
	return found
}

func writeJSON[T any](w http.ResponseWriter, document T) {
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(document)
}
