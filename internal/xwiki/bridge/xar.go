package bridge

import (
	"archive/zip"
	"cmp"
	_ "embed" // for the script
	"encoding/xml"
	"fmt"
	"io"
	"strings"
)

// The bridge's page, in the main wiki.
const (
	space = "Soloist"
	name  = "Bridge"
	Page  = space + "." + name
)

//go:embed Bridge.groovy
var script string

const manifestXML = `<?xml version="1.0" encoding="UTF-8"?>
<package>
  <infos>
    <name>Soloist bridge</name>
    <description>Runs scheduler jobs for the Soloist worker beside this XWiki.</description>
    <backupPack>false</backupPack>
    <preserveVersion>false</preserveVersion>
  </infos>
  <files>
    <file defaultAction="0" language="">` + Page + `</file>
  </files>
</package>
`

// pageXML names no author: XWiki makes it whoever imports the page.
const pageXML = `<?xml version="1.0" encoding="UTF-8"?>
<xwikidoc version="1.3" reference="` + Page + `" locale="">
  <web>` + space + `</web>
  <name>` + name + `</name>
  <language/>
  <defaultLanguage/>
  <translation>0</translation>
  <version>1.1</version>
  <title>Soloist bridge</title>
  <syntaxId>xwiki/2.1</syntaxId>
  <hidden>true</hidden>
  <content>%s</content>
</xwikidoc>
`

// WriteXAR writes the archive that an administrator imports into the main wiki.
func WriteXAR(w io.Writer) error {
	var content strings.Builder
	// With wiki="false", text in a job's error is never read as wiki syntax.
	_ = xml.EscapeText(&content, []byte("{{groovy wiki=\"false\"}}\n"+script+"{{/groovy}}")) // a Builder cannot fail
	archive := zip.NewWriter(w)
	add := func(name, text string) error {
		file, err := archive.Create(name)
		if err == nil {
			_, err = io.WriteString(file, text)
		}
		return err
	}
	return cmp.Or(add("package.xml", manifestXML), add(space+"/"+name+".xml", fmt.Sprintf(pageXML, content.String())), archive.Close())
}
