package extension

import (
	"bytes"
	"cmp"
	"encoding/json"
	"encoding/xml"
	"errors"
	"fmt"
	"net/url"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/soloist/soloist/internal/xmldoc"
)

// An sbom is a CycloneDX document, in JSON or XML.
type sbom struct {
	XMLName  xml.Name `json:"-"         xml:"bom"`
	Format   string   `json:"bomFormat" xml:"-"`
	Metadata struct {
		Component component `json:"component" xml:"component"`
	} `json:"metadata" xml:"metadata"`
	Components []component `json:"components" xml:"components>component"`
}

type component struct {
	Name        string      `json:"name"        xml:"name"`
	Version     string      `json:"version"     xml:"version"`
	Description string      `json:"description" xml:"description"`
	Scope       string      `json:"scope"       xml:"scope"`
	PURL        string      `json:"purl"        xml:"purl"`
	Components  []component `json:"components"  xml:"components>component"`
}

// parseSBOM returns the Maven packages that it could read, with an error for those it could not.
func parseSBOM(data []byte) ([]Extension, error) {
	document, err := decodeSBOM(data)
	if err != nil {
		return nil, fmt.Errorf("not a CycloneDX SBOM: %w", err)
	}
	var found []Extension
	var problems []error
	queue := append([]component{document.Metadata.Component}, document.Components...)
	for ; len(queue) > 0; queue = queue[1:] {
		c := queue[0]
		if c.Scope == "excluded" { // used to build or test the app, not shipped with it
			continue
		}
		queue = append(queue, c.Components...)
		coordinates, isMaven := strings.CutPrefix(strings.TrimSpace(c.PURL), "pkg:maven/")
		if !isMaven {
			continue
		}
		if e, err := c.extension(coordinates); err != nil {
			problems = append(problems, fmt.Errorf("component %s: %w", c.PURL, err))
		} else {
			found = append(found, e)
		}
	}
	if len(found)+len(problems) == 0 {
		return nil, errors.New("no component has a pkg:maven purl")
	}
	return found, errors.Join(problems...)
}

func decodeSBOM(data []byte) (document sbom, err error) {
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil {
		return document, err
	}
	if bytes.HasPrefix(bytes.TrimSpace(text), []byte("<")) {
		err = xmldoc.Unmarshal(data, &document)
	} else if err = json.Unmarshal(text, &document); err == nil && document.Format != "CycloneDX" {
		err = errors.New(`bomFormat is not "CycloneDX"`)
	}
	return document, err
}

// extension reads group/artifact@version?qualifiers#subpath, the rest of a Maven purl.
func (c component) extension(coordinates string) (Extension, error) {
	purl, err := url.Parse("/" + coordinates)
	if err != nil {
		return Extension{}, err
	}
	name, version, _ := strings.Cut(strings.Trim(purl.Path, "/"), "@")
	group, artifact, _ := strings.Cut(name, "/")
	e, err := mavenPackage(group, artifact, cmp.Or(version, c.Version))
	if err != nil {
		return Extension{}, err
	}
	if classifier := purl.Query().Get("classifier"); classifier != "" {
		e.ID += ":" + classifier
	}
	e.Type, e.Name, e.Summary = cmp.Or(purl.Query().Get("type"), e.Type), c.Name, c.Description
	err = e.Normalize()
	return e, err
}
