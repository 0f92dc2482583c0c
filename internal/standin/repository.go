package standin

import (
	"cmp"
	"encoding/xml"
	"io"
	"math/rand/v2"
	"net/http"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"
)

// A Release is one version of an extension, in the shape of XWiki's schema.
type Release struct {
	ID           string       `xml:"id"`
	Name         string       `xml:"name,omitempty"`
	Type         string       `xml:"type,omitempty"`
	Summary      string       `xml:"summary,omitempty"`
	Website      string       `xml:"website,omitempty"`
	Authors      []Author     `xml:"authors"`
	Features     []Feature    `xml:"extensionFeatures"`
	Category     string       `xml:"category,omitempty"`
	Allowed      []string     `xml:"allowedNamespaces>namespace,omitempty"`
	Recommended  bool         `xml:"recommended"`
	Version      string       `xml:"version"`
	Dependencies []Dependency `xml:"dependencies"`
}

// An Author wrote a release.
type Author struct {
	Name string `xml:"name"`
}

// A Feature is another id that a release provides.
type Feature struct {
	ID      string `xml:"id"`
	Version string `xml:"version"`
}

// A Dependency is what a release needs.
type Dependency struct {
	ID         string `xml:"id"`
	Constraint string `xml:"constraint"`
	Optional   bool   `xml:"optional"`
}

// A shelf holds the releases of a repository.
type shelf struct {
	lock sync.RWMutex
	ids  []string
	byID map[string][]Release
}

// Publish adds releases. The last one published of an id is its latest.
func (s *shelf) Publish(releases ...Release) {
	s.lock.Lock()
	defer s.lock.Unlock()
	if s.byID == nil {
		s.byID = map[string][]Release{}
	}
	for _, release := range releases {
		if s.byID[release.ID] == nil {
			s.ids = append(s.ids, release.ID)
		}
		s.byID[release.ID] = append(s.byID[release.ID], release)
	}
}

// Remove takes away every release of an id.
func (s *shelf) Remove(id string) {
	s.lock.Lock()
	defer s.lock.Unlock()
	delete(s.byID, id)
	s.ids = slices.DeleteFunc(s.ids, func(other string) bool { return other == id })
}

func (s *shelf) releases(id string) []Release {
	s.lock.RLock()
	defer s.lock.RUnlock()
	return s.byID[id]
}

// Paging says how an XWiki repository's listing misbehaves. The zero value behaves.
type Paging struct {
	Shuffle   bool // each request sees another order
	Repeat    bool // start is ignored, so the first page comes for ever
	MaxNumber int  // pages are no longer than this, whatever was asked
	NoTotal   bool // totalHits is -1
}

// XWiki is a repository of type xwiki. Its URL is the server's root.
type XWiki struct {
	*Server
	shelf
	paging Paging
}

// NewXWiki returns a repository with these releases.
func NewXWiki(releases ...Release) *XWiki {
	x := &XWiki{Server: newServer()}
	x.Publish(releases...)
	x.routes.HandleFunc("GET /repository/search", x.search)
	x.routes.HandleFunc("GET /repository/extensions/{id}/versions", x.versions)
	x.routes.HandleFunc("GET /repository/extensions/{id}/versions/{version}", x.version)
	return x
}

// SetPaging changes how the listing is paged.
func (x *XWiki) SetPaging(paging Paging) {
	x.lock.Lock()
	defer x.lock.Unlock()
	x.paging = paging
}

func (x *XWiki) search(w http.ResponseWriter, r *http.Request) {
	x.lock.RLock()
	defer x.lock.RUnlock()
	ids := slices.DeleteFunc(slices.Clone(x.ids), func(id string) bool { return !strings.Contains(id, r.FormValue("q")) })
	if x.paging.Shuffle {
		random := rand.New(rand.NewPCG(1, uint64(x.Requests("/search"))))
		random.Shuffle(len(ids), func(i, j int) { ids[i], ids[j] = ids[j], ids[i] })
	}
	start, _ := strconv.Atoi(r.FormValue("start"))
	number, err := strconv.Atoi(r.FormValue("number"))
	if err != nil || number < 0 {
		number = len(ids)
	}
	if x.paging.Repeat || start < 0 {
		start = 0
	}
	result := struct {
		Total      int       `xml:"totalHits"`
		Offset     int       `xml:"offset"`
		Extensions []Release `xml:"extensions"`
	}{Total: len(ids), Offset: start}
	if x.paging.NoTotal {
		result.Total = -1
	}
	ids = ids[min(start, len(ids)):]
	for _, id := range ids[:min(len(ids), number, cmp.Or(x.paging.MaxNumber, number))] {
		latest := x.byID[id][len(x.byID[id])-1]
		latest.Dependencies = nil
		result.Extensions = append(result.Extensions, latest)
	}
	writeXML(w, xml.Name{Space: xwikiSchema, Local: "extensionsSearchResult"}, result)
}

const xwikiSchema = "http://www.xwiki.org/extension"

func (x *XWiki) versions(w http.ResponseWriter, r *http.Request) {
	type summary struct {
		ID      string `xml:"id"`
		Version string `xml:"version"`
	}
	var result struct {
		Total     int       `xml:"totalHits"`
		Offset    int       `xml:"offset"`
		Summaries []summary `xml:"extensionVersionSummary"`
	}
	for _, release := range x.releases(r.PathValue("id")) {
		result.Summaries = append(result.Summaries, summary{release.ID, release.Version})
	}
	if result.Total = len(result.Summaries); result.Total == 0 {
		http.NotFound(w, r)
		return
	}
	writeXML(w, xml.Name{Space: xwikiSchema, Local: "extensionVersions"}, result)
}

func (x *XWiki) version(w http.ResponseWriter, r *http.Request) {
	for _, release := range x.releases(r.PathValue("id")) {
		if release.Version == r.PathValue("version") {
			writeXML(w, xml.Name{Space: xwikiSchema, Local: "extensionVersion"}, release)
			return
		}
	}
	http.NotFound(w, r)
}

// Maven is a repository of type maven. It serves maven-metadata.xml for ids of the form group:artifact.
type Maven struct {
	*Server
	shelf
}

// NewMaven returns a repository with these releases.
func NewMaven(releases ...Release) *Maven {
	m := &Maven{Server: newServer()}
	m.Publish(releases...)
	m.routes.HandleFunc("GET /{path...}", m.metadata)
	return m
}

func (m *Maven) metadata(w http.ResponseWriter, r *http.Request) {
	folder, isMetadata := strings.CutSuffix(r.PathValue("path"), "/maven-metadata.xml")
	groupFolder, artifact := path.Split(folder)
	result := struct {
		Group    string   `xml:"groupId"`
		Artifact string   `xml:"artifactId"`
		Versions []string `xml:"versioning>versions>version"`
	}{Group: strings.ReplaceAll(path.Clean(groupFolder), "/", "."), Artifact: artifact}
	for _, release := range m.releases(result.Group + ":" + artifact) {
		result.Versions = append(result.Versions, release.Version)
	}
	if !isMetadata || strings.Contains(groupFolder, ".") || result.Versions == nil {
		http.NotFound(w, r)
		return
	}
	writeXML(w, xml.Name{Local: "metadata"}, result)
}

func writeXML[T any](w http.ResponseWriter, root xml.Name, document T) {
	w.Header().Set("Content-Type", "application/xml")
	_, _ = io.WriteString(w, xml.Header)
	_ = xml.NewEncoder(w).EncodeElement(document, xml.StartElement{Name: root})
}
