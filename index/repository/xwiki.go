package repository

import (
	"context"
	"encoding/xml"
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/soloist/soloist/index/extension"
	"github.com/soloist/soloist/index/fetch"
	"github.com/soloist/soloist/index/version"
)

// An entry is an extension in XWiki's REST schema. Its fields are all text, so that one bad value
// does not spoil the page that it is on.
type entry struct {
	ID          string   `xml:"id"`
	Version     string   `xml:"version"`
	Type        string   `xml:"type"`
	Name        string   `xml:"name"`
	Summary     string   `xml:"summary"`
	Category    string   `xml:"category"`
	Website     string   `xml:"website"`
	Authors     []string `xml:"authors>name"`
	Recommended string   `xml:"recommended"`
	Votes       string   `xml:"rating>totalVotes"`
	Rating      string   `xml:"rating>averageVote"`
	Allowed     []string `xml:"allowedNamespaces>namespace"`
	OldFeatures []string `xml:"features"`
	Features    []struct {
		ID      string `xml:"id"`
		Version string `xml:"version"`
	} `xml:"extensionFeatures"`
	Dependencies []struct {
		ID         string `xml:"id"`
		Constraint string `xml:"constraint"`
		Optional   string `xml:"optional"`
	} `xml:"dependencies"`
}

func (x entry) extension() (extension.Extension, error) {
	e := extension.Extension{
		Ref: extension.Ref{ID: x.ID, Version: x.Version}, Type: x.Type, Name: x.Name, Summary: x.Summary,
		Category: x.Category, Website: x.Website, Authors: x.Authors, AllowedNamespaces: x.Allowed,
		Recommended: isTrue(x.Recommended),
	}
	// A rating is decoration, and XWiki's average of no votes can be NaN, which JSON cannot carry.
	votes, _ := strconv.ParseInt(strings.TrimSpace(x.Votes), 10, 32)
	if rating, _ := strconv.ParseFloat(strings.TrimSpace(x.Rating), 64); rating > 0 && !math.IsInf(rating, 0) {
		e.Votes, e.Rating = int(votes), rating
	}
	for _, feature := range x.Features {
		e.Features = append(e.Features, extension.Ref(feature))
	}
	if len(x.Features) == 0 {
		for _, id := range x.OldFeatures {
			if strings.TrimSpace(id) != "" {
				e.Features = append(e.Features, extension.Ref{ID: id})
			}
		}
	}
	for _, d := range x.Dependencies {
		e.Dependencies = append(e.Dependencies, extension.Dependency{ID: d.ID, Constraint: d.Constraint, Optional: isTrue(d.Optional)})
	}
	err := e.Normalize()
	return e, err
}

func isTrue(text string) bool {
	value, _ := strconv.ParseBool(strings.TrimSpace(text))
	return value
}

func (r *Repository) xwikiVersions(ctx context.Context, id string) ([]string, error) {
	reply, err := get[struct {
		XMLName  xml.Name `xml:"extensionVersions"`
		Versions []string `xml:"extensionVersionSummary>version"`
	}](ctx, r.site, fetch.Path("repository", "extensions", id, "versions")+"?start=0&number=-1")
	return reply.Versions, err
}

func (r *Repository) xwikiDescribe(ctx context.Context, ref extension.Ref) (extension.Extension, error) {
	reply, err := get[struct {
		XMLName xml.Name `xml:"extensionVersion"`
		entry
	}](ctx, r.site, fetch.Path("repository", "extensions", ref.ID, "versions", ref.Version))
	if err != nil {
		return extension.Extension{}, err
	}
	e, err := reply.extension()
	if err == nil && (e.ID != ref.ID || version.Compare(e.Version, ref.Version) != 0) {
		err = fmt.Errorf("the reply is about %s", e.Ref)
	}
	e.Ref = ref
	return e, err
}
