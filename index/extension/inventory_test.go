package extension

import (
	"archive/zip"
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

const fullDescriptor = `<?xml version="1.1" encoding="UTF-8"?>
<extension>
  <id> org.example:diary </id><version>2.1</version><type>xar</type><name>Diary</name>
  <authors><author><name>Ann</name></author></authors>
  <allowednamespaces><namespace>[wiki:.*]</namespace></allowednamespaces>
  <features><feature>ignored</feature></features>
  <extensionfeatures>
    <feature><feature>journal</feature><version>1.0</version></feature>
    <feature><feature>log</feature></feature>
  </extensionfeatures>
  <dependencies><dependency><id>org.example:dates</id><version>[1,2)</version><optional>true</optional></dependency></dependencies>
  <properties>
    <installed.installed type="boolean">true</installed.installed>
    <installed.namespaces type="strinkeygmap">
      <wiki:xwiki type="strinkeygmap"><installed.namespaces.dependency type="boolean">true</installed.namespaces.dependency></wiki:xwiki>
      <wiki:dev-2 type="strinkeygmap"/>
    </installed.namespaces>
  </properties>
</extension>`

const jsonSBOM = `{"bomFormat": "CycloneDX", "metadata": {"component": {"purl": "pkg:maven/g/app@1?type=war"}}, "components": [
  {"purl": "pkg:maven/g/a@1.0%2Bx?classifier=linux", "components": [{"purl": "pkg:maven/g/b", "version": "2"}]},
  {"purl": "pkg:maven/g/test@1", "scope": "excluded"}, {"purl": "pkg:npm/pad@1"}, {"name": "no purl"}]}`

func xed(id, body string) string {
	return "<extension><id>" + id + "</id><version>1</version>" + body + "</extension>"
}

func installed(id, properties string) string {
	return xed(id, "<properties><installed.installed>true</installed.installed>"+properties+"</properties>")
}

func write(t *testing.T, path, content string) string {
	t.Helper()
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(content), 0o600)); err != nil {
		t.Fatal(err)
	}
	return path
}

func jar(t *testing.T, artifacts ...string) string {
	t.Helper()
	var buffer bytes.Buffer
	archive := zip.NewWriter(&buffer)
	for _, artifact := range artifacts {
		entry, err := archive.Create("META-INF/maven/g/" + artifact + "/pom.properties")
		if err == nil {
			_, err = fmt.Fprintf(entry, "#Maven\r\ngroupId=g\r\nartifactId = %s\r\nversion=3", artifact)
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	if err := archive.Close(); err != nil {
		t.Fatal(err)
	}
	return buffer.String()
}

func expect(t *testing.T, extensions []Extension, want ...string) {
	t.Helper()
	var got []string
	for _, e := range extensions {
		line := strings.Join(append([]string{e.String()}, e.Namespaces...), " ")
		if e.Core {
			line += " core"
		}
		if e.Transitive {
			line += " transitive"
		}
		got = append(got, line)
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestDescriptorFields(t *testing.T) {
	got, err := parseDescriptor([]byte(fullDescriptor))
	want := Extension{
		Ref: Ref{"org.example:diary", "2.1"}, Type: "xar", Name: "Diary", Authors: []string{"Ann"},
		AllowedNamespaces: []string{"[wiki:.*]"}, Features: []Ref{{"journal", "1.0"}, {"log", "2.1"}},
		Dependencies: []Dependency{{"org.example:dates", "[1,2)", true}}, Namespaces: []string{"wiki:dev-2", "wiki:xwiki"},
	}
	if diff := cmp.Diff(want, got); err != nil || diff != "" {
		t.Error(err, diff)
	}
}

func TestOnlyInstalledDescriptorsCount(t *testing.T) {
	dir := t.TempDir()
	write(t, dir+"/deep/er/misnamed.xed", installed("root", "<installed.dependency>true</installed.dependency>"))
	write(t, dir+"/set.xed", installed("set", `<installed.namespaces type="set"><n>wiki:b</n><n>wiki:a</n></installed.namespaces>`))
	write(t, dir+"/old.xed", xed("old", "<installed>true</installed><namespaces><namespace>wiki:a</namespace></namespaces>"))
	write(t, dir+"/downloaded.xed", xed("downloaded", ""))
	write(t, dir+"/removed.xed", xed("removed", "<properties><installed.installed>false</installed.installed></properties>"))
	expect(t, Sources{ExtensionDirs: []string{dir}}.Read().Extensions, "old/1 wiki:a", "root/1 {root} transitive", "set/1 wiki:a wiki:b")
}

func TestXWikisOwnDescriptors(t *testing.T) {
	const dir = "../../../shared/data/descriptors"
	if _, err := os.Stat(dir); err != nil {
		t.Skip("XWiki's descriptors are not beside the repository:", err)
	}
	inv := Sources{ExtensionDirs: []string{dir}}.Read()
	if len(inv.Problems) > 0 {
		t.Error(inv.Problems)
	}
	expect(t, inv.Extensions,
		"dependencyinstalledonseveralnamespaces/version namespace1 namespace2",
		"installedextension/1.0 {root}",
		"installedextensiondependency/1.0 {root}",
		"installedextensiononroot/1.0 {root}",
		"installedmanagedextensiononnamespace/2.0 namespace",
		"installednotype/version {root}",
		"installedonseveralnamespaces/version namespace1 namespace2",
		"installedorphaneddependency/version {root} transitive",
		"installedwithfeatureonnamespace/version namespace")
}

func TestAHalfWrittenDescriptorNeverReadsAsUninstalled(t *testing.T) {
	dir := t.TempDir()
	path := write(t, dir+"/diary.xed", fullDescriptor)
	removed := write(t, dir+"/diary.xed2.xed", installed("removed", ""))
	sources := Sources{ExtensionDirs: []string{dir}}
	before := sources.Read().Extensions
	if err := os.Remove(removed); err != nil {
		t.Fatal(err)
	}
	for length := range len(fullDescriptor) {
		write(t, path, fullDescriptor[:length])
		inv := sources.Read()
		if len(inv.Problems) != 1 || inv.Problems[0].Path != path {
			t.Fatalf("cut at %d: problems %v", length, inv.Problems)
		}
		expect(t, inv.Keeping(before), "org.example:diary/2.1 wiki:dev-2 wiki:xwiki")
	}
}

func TestALostFolderNeverReadsAsUninstalled(t *testing.T) {
	dir := t.TempDir()
	write(t, dir+"/extensions/a/a.xed", installed("a", ""))
	core := write(t, dir+"/lib/b.xed", xed("b", ""))
	sources := Sources{ExtensionDirs: []string{dir + "/extensions/"}, CoreDirs: []string{dir + "/lib"}}
	before := sources.Read().Extensions
	if err := errors.Join(os.RemoveAll(dir+"/extensions"), os.Remove(core)); err != nil {
		t.Fatal(err)
	}
	expect(t, sources.Read().Keeping(before), "a/1 {root}", "b/1 core")
}

func TestCoreFolder(t *testing.T) {
	dir := t.TempDir()
	write(t, dir+"/described.jar", jar(t, "overruled"))
	write(t, dir+"/described.xed", xed("g:described", ""))
	write(t, dir+"/shaded.jar", jar(t, "shaded", "bundled"))
	write(t, dir+"/twice.jar", jar(t, "bundled"))
	bare := write(t, dir+"/bare.jar", jar(t))
	cut := write(t, dir+"/cut.jar", jar(t, "cut")[:60])
	inv := Sources{CoreDirs: []string{dir}}.Read()
	expect(t, inv.Extensions, "g:bundled/3 core", "g:described/1 core", "g:shaded/3 core")
	if len(inv.Problems) != 1 || inv.Problems[0].Path != cut || !cmp.Equal(inv.Unidentified, []string{bare}) {
		t.Errorf("problems %v, unidentified %v", inv.Problems, inv.Unidentified)
	}
}

func TestSBOMs(t *testing.T) {
	all := []string{"g:a:linux/1.0+x core", "g:app/1 core", "g:b/2 core"}
	for _, c := range []struct {
		content, problem string
		want             []string
	}{
		{jsonSBOM, "", all},
		{"\xef\xbb\xbf" + jsonSBOM, "", all},
		{`<bom xmlns="http://cyclonedx.org/schema/bom/1.5"><components><component><purl>pkg:maven/g/b@2</purl></component></components></bom>`, "", all[2:]},
		{strings.Replace(jsonSBOM, `"version": "2"`, `"name": "b"`, 1), "pkg:maven/g/b: the version is missing", all[:2]},
		{jsonSBOM[:100], "unexpected end", nil},
		{`{"spdxVersion": "SPDX-2.3"}`, "not a CycloneDX SBOM", nil},
		{`{"bomFormat": "CycloneDX"}`, "no component", nil},
	} {
		inv := Sources{SBOMs: []string{write(t, t.TempDir()+"/bom", c.content)}}.Read()
		expect(t, inv.Extensions, c.want...)
		if got := fmt.Sprint(inv.Problems); !strings.Contains(got, c.problem) || (c.problem == "") != (got == "[]") {
			t.Errorf("problems %s, want %q", got, c.problem)
		}
	}
}

func TestStampChangesOnlyWithTheSources(t *testing.T) {
	dir := t.TempDir()
	sources := Sources{ExtensionDirs: []string{dir + "/x"}, SBOMs: []string{dir + "/bom.json"}}
	for _, step := range []struct {
		file, content string
		changes       bool
	}{{"x/a/a.xed", "1", true}, {"x/a/a.xar", "1", false}, {"x/a/a.xed", "12", true}, {"bom.json", "1", true}} {
		before := sources.Stamp()
		write(t, filepath.Join(dir, step.file), step.content)
		if (sources.Stamp() != before) != step.changes {
			t.Errorf("writing %s: want a change: %t", step.file, step.changes)
		}
	}
}

func FuzzParsersReturnNamedExtensions(f *testing.F) {
	f.Add([]byte(fullDescriptor))
	f.Add([]byte(jsonSBOM))
	f.Fuzz(func(t *testing.T, data []byte) {
		found, _ := parseSBOM(data)
		if e, err := parseDescriptor(data); err == nil {
			found = append(found, e)
		}
		for _, e := range found {
			if e.ID == "" || e.Version == "" || strings.Contains(e.String()+e.Name, "\x00") {
				t.Errorf("accepted %+v", e)
			}
		}
	})
}
