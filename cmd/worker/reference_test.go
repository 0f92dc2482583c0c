package main

import (
	"bytes"
	"cmp"
	"encoding/json"
	"flag"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/alecthomas/kong"
	gocmp "github.com/google/go-cmp/cmp"

	"github.com/soloist/soloist/api"
	"github.com/soloist/soloist/index"
	"github.com/soloist/soloist/internal/pgtest"
	"github.com/soloist/soloist/mail"
)

var update = flag.Bool("update", false, "rewrite docs/configuration.md and docs/openapi.json")

// generatedBelow ends the part of a page that is written by hand.
const generatedBelow = "<!-- The rest is generated: go test ./cmd/worker -update -->\n"

func read(t *testing.T, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	pgtest.Must(t, err)
	return string(content)
}

func expectFile(t *testing.T, path, want string) {
	t.Helper()
	if *update {
		pgtest.Must(t, os.WriteFile(path, []byte(want), 0o644))
	}
	if diff := gocmp.Diff(read(t, path), want); diff != "" {
		t.Errorf("%s is out of date; run go test ./cmd/worker -update\n%s", path, diff)
	}
}

func serveFlags() []*kong.Flag {
	commands := newParser().Model.Children
	return commands[slices.IndexFunc(commands, func(c *kong.Node) bool { return c.Name == "serve" })].Flags
}

func TestTheFlagReferenceIsTrue(t *testing.T) {
	const path = "../../docs/configuration.md"
	var titles []string
	rows := map[string]string{}
	for _, f := range serveFlags() {
		title := cmp.Or(f.Group, &kong.Group{Title: "Database and API"}).Title
		if rows[title] == "" {
			titles = append(titles, title)
		}
		usage, fallback := strings.TrimSuffix("--"+f.Name+" "+f.PlaceHolder, " "), ""
		if f.Required {
			fallback = "required"
		} else if f.HasDefault {
			fallback = "`" + f.Default + "`"
		}
		escape := strings.NewReplacer("|", `\|`).Replace
		rows[title] += fmt.Sprintf("| `%s` | `%s` | %s | %s |\n", escape(usage), f.Envs[0], fallback, escape(f.Help))
	}
	page, _, _ := strings.Cut(read(t, path), generatedBelow)
	page += generatedBelow
	for _, title := range titles {
		page += "\n## " + title + "\n\n| Flag | Variable | Default | |\n|---|---|---|---|\n" + rows[title]
	}
	expectFile(t, path, page)
}

func TestTheOpenAPIDocumentIsTrue(t *testing.T) {
	request, reply := httptest.NewRequest(http.MethodGet, "/openapi.json", nil), httptest.NewRecorder()
	request.Header.Set("Authorization", "Bearer token")
	api.NewHandler(api.Config{
		Tokens: api.Tokens{Full: "token"}, Version: "v1", Index: new(index.Service), Mail: new(mail.Service),
	}).ServeHTTP(reply, request)
	if reply.Code != http.StatusOK {
		t.Fatalf("it answers %d: %s", reply.Code, reply.Body)
	}
	var document bytes.Buffer
	pgtest.Must(t, json.Indent(&document, bytes.TrimSpace(reply.Body.Bytes()), "", "  "))
	expectFile(t, "../../docs/openapi.json", document.String()+"\n")
}

func TestTheDeploymentExamplesSetOnlyVariablesThatExist(t *testing.T) {
	for _, name := range []string{"Dockerfile", "compose.yaml", "kubernetes.yaml", "soloist.service", "xwiki/worker.yaml"} {
		variables := regexp.MustCompile(`SOLOIST_[A-Z_]+`).FindAllString(read(t, filepath.Join("../../examples/deploy", name)), -1)
		if len(variables) == 0 {
			t.Errorf("%s sets nothing", name)
		}
		for _, variable := range variables {
			if !slices.ContainsFunc(serveFlags(), func(f *kong.Flag) bool { return f.Envs[0] == strings.TrimSuffix(variable, "_FILE") }) {
				t.Errorf("%s names %s, which serve does not read", name, variable)
			}
		}
	}
}
