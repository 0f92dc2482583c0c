package standin

import (
	"encoding/xml"
	"net/url"
	"os"
	"path/filepath"
)

// WriteDescriptor writes the .xed file of an extension that is installed in the namespaces or, with
// none, on the root. Another version of the same id replaces it.
func WriteDescriptor(dir, id, version string, namespaces ...string) error {
	type set struct {
		Type    string   `xml:"type,attr"`
		Entries []string `xml:"entry"`
	}
	descriptor := struct {
		XMLName    xml.Name `xml:"extension"`
		ID         string   `xml:"id"`
		Version    string   `xml:"version"`
		Installed  bool     `xml:"properties>installed.installed"`
		Namespaces *set     `xml:"properties>installed.namespaces"`
	}{ID: id, Version: version, Installed: true}
	if len(namespaces) > 0 {
		descriptor.Namespaces = &set{"set", namespaces}
	}
	data, err := xml.Marshal(descriptor)
	if err != nil {
		return err
	}
	return os.WriteFile(DescriptorPath(dir, id), data, 0o600)
}

// DescriptorPath is where WriteDescriptor puts an extension.
func DescriptorPath(dir, id string) string { return filepath.Join(dir, url.QueryEscape(id)+".xed") }
