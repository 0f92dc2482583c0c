package extension

import (
	"archive/zip"
	"errors"
	"fmt"
	"path"
	"strings"

	"github.com/soloist/soloist/internal/bounded"
)

// readJar returns each Maven package that a jar declares. A shaded jar declares several, and the
// bundled ones can be vulnerable too.
func readJar(file string) ([]Extension, error) {
	archive, err := zip.OpenReader(file)
	if err != nil {
		return nil, err
	}
	defer func() { _ = archive.Close() }()
	var found []Extension
	for _, entry := range archive.File {
		if !strings.HasPrefix(entry.Name, "META-INF/maven/") || path.Base(entry.Name) != "pom.properties" {
			continue
		}
		e, err := readPOMProperties(entry)
		if err != nil {
			return found, fmt.Errorf("%s: %w", entry.Name, err)
		}
		found = append(found, e)
	}
	return found, nil
}

func readPOMProperties(entry *zip.File) (Extension, error) {
	data, err := bounded.Entry(entry, maxDescriptorBytes)
	if err != nil {
		return Extension{}, err
	}
	values := map[string]string{}
	for line := range strings.Lines(string(data)) {
		key, value, _ := strings.Cut(line, "=")
		values[strings.TrimSpace(key)] = strings.TrimSpace(value)
	}
	return mavenPackage(values["groupId"], values["artifactId"], values["version"])
}

func mavenPackage(group, artifact, version string) (Extension, error) {
	if group == "" || artifact == "" {
		return Extension{}, errors.New("the group or the artifact is missing")
	}
	e := Extension{Ref: Ref{group + ":" + artifact, version}, Type: "jar", Core: true, Opaque: true}
	err := e.Normalize()
	return e, err
}
