package xwiki

import (
	"cmp"
	"html"
	"strings"
	"time"

	"github.com/soloist/soloist/index"
	"github.com/soloist/soloist/index/extension"
)

// document is what we read of an entry in XWiki's extension_index core. Its parts
// are written one by one. The fields for XWiki's verdicts are in none of them.
type document struct {
	ID        string `json:"id"`
	IndexedAt string `json:"s_indexDate"`
	identity
	latest
	rating
	installation
	security
}

const documentFields = "id,s_indexDate,s_extensionId,version,s_last,recommended,nbvotes,averagevote,installedNamespaces,is_core_extension,security_*"

// isDescribed is false for the bare document that an install or a scan makes.
func (d document) isDescribed() bool { return d.IndexedAt != "" }

type identity struct {
	Extension string `json:"s_extensionId"`
	Version   string `json:"version"`
}

// beforeSlash escapes the first half of XWiki's id/version and name/url.
var beforeSlash = strings.NewReplacer(`\`, `\\`, `/`, `\/`)

func (i identity) solrID() string { return beforeSlash.Replace(i.Extension) + "/" + i.Version }

type latest struct {
	Last bool `json:"s_last"`
}

type rating struct {
	Recommended bool    `json:"recommended"`
	Votes       int     `json:"nbvotes"`
	Average     float32 `json:"averagevote"`
}

type installation struct {
	Namespaces []string `json:"installedNamespaces"`
}

// description is written once, as XWiki does.
type description struct {
	IndexedAt    string   `json:"s_indexDate"`
	Repository   string   `json:"repository"`
	Type         string   `json:"type,omitempty"`
	Name         string   `json:"name,omitempty"`
	Summary      string   `json:"summary,omitempty"`
	Website      string   `json:"website,omitempty"`
	Category     string   `json:"category,omitempty"`
	Allowed      []string `json:"allowednamespaces,omitempty"`
	Authors      []string `json:"authors,omitempty"`
	AuthorWords  []string `json:"authors_index,omitempty"`
	Features     []string `json:"extensionfeatures,omitempty"`
	FeatureWords []string `json:"extensionfeatures_index,omitempty"`
}

// maxTermBytes stays under the 32 KiB past which Solr refuses a string, and its batch with it.
const maxTermBytes = 8 << 10

func clip(text string) string { return shorten(text, maxTermBytes) }

func describe(k index.Known, now time.Time) description {
	d := description{
		IndexedAt: now.UTC().Format(time.RFC3339), Repository: cmp.Or(k.Repository, "local"), Type: clip(k.Type),
		Name: k.Name, Summary: k.Summary, Website: k.Website, Category: clip(k.Category), AuthorWords: k.Authors,
	}
	for _, namespace := range k.AllowedNamespaces {
		d.Allowed = append(d.Allowed, clip(namespace))
	}
	for _, author := range k.Authors {
		d.Authors = append(d.Authors, beforeSlash.Replace(clip(author)))
	}
	for _, feature := range k.Features {
		id := identity{feature.ID, clip(feature.Version)}.solrID()
		d.Features, d.FeatureWords = append(d.Features, id), append(d.FeatureWords, feature.ID, id)
	}
	return d
}

// security has one slot for each finding in every list.
type security struct {
	Core         bool      `json:"is_core_extension"`
	Count        int       `json:"security_cveCount"`
	MaxScore     *float64  `json:"security_maxCVSS"`
	FixVersion   *string   `json:"security_fixVersion"`
	Advice       *string   `json:"security_advice"` // a translation key
	IDs          []string  `json:"security_cveID"`
	Links        []string  `json:"security_cveLink"`
	Scores       []float64 `json:"security_cveCVSS"`
	Safe         []bool    `json:"security_is_reviewed_safe"`
	Explanations []string  `json:"security_is_safe_explanations"`
}

func assess(k index.Known) security {
	s := security{Core: k.Core, Count: len(k.Findings)}
	if s.Count == 0 {
		return s
	}
	s.MaxScore, s.Advice = new(0.0), new("extension.security.analysis.advice."+advice(k.Extension))
	for _, f := range k.Findings {
		score := *cmp.Or(f.Score, new(0.0))
		*s.MaxScore = max(*s.MaxScore, score)
		s.IDs, s.Links, s.Scores = append(s.IDs, clip(f.ID)), append(s.Links, clip(f.URL)), append(s.Scores, score)
		s.Safe, s.Explanations = append(s.Safe, f.State != index.Open), append(s.Explanations, explain(f))
		if f.Advised != "" {
			s.FixVersion = new(clip(f.Advised))
		}
	}
	return s
}

func advice(e extension.Extension) string {
	switch {
	case e.Core:
		return "upgradeXWiki"
	case e.Transitive:
		return "transitive"
	}
	return "upgradeFromEM"
}

// explain is HTML. Braces are escaped too, since XWiki reads {{...}} as a macro.
func explain(f index.Vulnerability) string {
	var lines []string
	if f.Dismissal != nil {
		lines = append(lines, "Dismissed: "+f.Dismissal.Reason)
	}
	for _, review := range f.Reviews {
		lines = append(lines, review.Emitter+": "+review.Explanation)
	}
	const longestEscape = len("&#123;")
	text := html.EscapeString(shorten(strings.Join(lines, "\n"), 3*maxTermBytes/longestEscape))
	return strings.NewReplacer("{", "&#123;", "\n", "<br/>").Replace(text)
}
