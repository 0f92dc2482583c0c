package extension

import (
	"cmp"
	"encoding/xml"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/soloist/soloist/internal/xmldoc"
)

// A descriptor is a .xed file.
type descriptor struct {
	XMLName  xml.Name `xml:"extension"`
	ID       string   `xml:"id"`
	Version  string   `xml:"version"`
	Type     string   `xml:"type"`
	Name     string   `xml:"name"`
	Summary  string   `xml:"summary"`
	Category string   `xml:"category"`
	Website  string   `xml:"website"`
	Authors  []string `xml:"authors>author>name"`
	Allowed  []string `xml:"allowednamespaces>namespace"`
	Features []struct {
		ID      string `xml:"feature"` // XWiki gives the id the name of its parent
		Version string `xml:"version"`
	} `xml:"extensionfeatures>feature"`
	Dependencies []struct {
		ID         string `xml:"id"`
		Constraint string `xml:"version"`
		Optional   bool   `xml:"optional"`
	} `xml:"dependencies>dependency"`

	Installed  string `xml:"properties>installed.installed"`
	Transitive bool   `xml:"properties>installed.dependency"`
	OnRoot     struct {
		Transitive bool `xml:"installed.namespaces.dependency"`
	} `xml:"properties>installed.root"`
	Namespaces struct {
		Type    string `xml:"type,attr"`
		Entries []struct {
			XMLName    xml.Name
			Text       string `xml:",chardata"`
			Transitive bool   `xml:"installed.namespaces.dependency"`
		} `xml:",any"`
	} `xml:"properties>installed.namespaces"`

	// Older versions of XWiki wrote these, and newer ones still read them.
	OldFeatures   []string `xml:"features>feature"`
	OldInstalled  string   `xml:"installed"`
	OldNamespaces []string `xml:"namespaces>namespace"`
}

// parseDescriptor reads a .xed file. The result has namespaces if, and only if, it is installed.
func parseDescriptor(data []byte) (Extension, error) {
	var d descriptor
	if err := xmldoc.Unmarshal(data, &d); err != nil {
		return Extension{}, err
	}
	e := Extension{
		Ref: Ref{d.ID, d.Version}, Type: d.Type, Name: d.Name, Summary: d.Summary,
		Category: d.Category, Website: d.Website, Authors: d.Authors, AllowedNamespaces: d.Allowed,
	}
	for _, feature := range d.Features {
		e.Features = append(e.Features, Ref(feature))
	}
	if len(d.Features) == 0 {
		for _, id := range d.OldFeatures {
			e.Features = append(e.Features, Ref{ID: id})
		}
	}
	for _, dependency := range d.Dependencies {
		e.Dependencies = append(e.Dependencies, Dependency(dependency))
	}
	flag := cmp.Or(strings.TrimSpace(d.OldInstalled), strings.TrimSpace(d.Installed), "false")
	installed, err := strconv.ParseBool(flag)
	if err != nil {
		return Extension{}, fmt.Errorf("installed.installed is %q, not true or false", flag)
	}
	if installed {
		e.Namespaces, e.Transitive = d.placement()
	}
	err = e.Normalize()
	return e, err
}

// placement says where the extension is installed, and whether only as a dependency.
func (d descriptor) placement() (namespaces []string, transitive bool) {
	namespaces = d.OldNamespaces
	everywhere := len(d.Namespaces.Entries) > 0
	for _, entry := range d.Namespaces.Entries {
		name := entry.Text
		if d.Namespaces.Type == "strinkeygmap" { // XWiki's spelling
			// The key is the element's name, so wiki:dev arrives as a prefix and a local name.
			name = strings.TrimPrefix(entry.XMLName.Space+":"+entry.XMLName.Local, ":")
		}
		namespaces = append(namespaces, name)
		everywhere = everywhere && entry.Transitive
	}
	if len(namespaces) == 0 {
		return []string{Root}, d.Transitive || d.OnRoot.Transitive
	}
	slices.Sort(namespaces)
	return slices.Compact(namespaces), d.Transitive || everywhere
}
