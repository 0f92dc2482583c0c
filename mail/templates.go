package mail

import (
	"bytes"
	"cmp"
	"embed"
	"fmt"
	html "html/template"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	text "text/template"
	"time"

	gomail "github.com/wneessen/go-mail"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/soloist/soloist/internal/bounded"
)

const (
	subjectFile = "subject.txt"
	textFile    = "body.txt"
	htmlFile    = "body.html"

	maxTemplateBytes = 1 << 20
	maxSubject       = 200 // characters
)

//go:embed templates
var builtIn embed.FS

// Templates write live mail and digests from a Letter.
type Templates struct {
	subject, text *text.Template
	html          *html.Template
}

// LoadTemplates takes those that the folder has in place of the built-in ones,
// and tries them out. The folder may be "".
func LoadTemplates(folder string) (*Templates, error) {
	sources, err := readTemplates(folder)
	if err != nil {
		return nil, err
	}
	var (
		t      Templates
		faults [3]error
	)
	t.subject, faults[0] = text.New(subjectFile).Parse(sources[subjectFile])
	t.text, faults[1] = text.New(textFile).Parse(sources[textFile])
	t.html, faults[2] = html.New(htmlFile).Parse(sources[htmlFile])
	err = cmp.Or(faults[:]...)
	story := Story{Type: "update", Wiki: "xwiki", Page: "A.B", Title: "B", Summary: "b", URL: "https://example.com", Author: "bob", Date: time.Now()}
	for _, sample := range []claimed{{Kind: LiveMail, stories: []Story{story}}, {Kind: Digest, stories: []Story{story, story, {Wiki: "xwiki"}}}} {
		if err == nil {
			_, _, _, err = t.fill(&sample)
		}
	}
	return &t, err
}

func readTemplates(folder string) (map[string]string, error) {
	names, sources := []string{subjectFile, textFile, htmlFile}, map[string]string{}
	for _, name := range names {
		source, _ := builtIn.ReadFile("templates/" + name) // they are embedded
		sources[name] = string(source)
	}
	if folder == "" {
		return sources, nil
	}
	entries, err := os.ReadDir(folder)
	entries = slices.DeleteFunc(entries, func(e os.DirEntry) bool { return !slices.Contains(names, strings.ToLower(e.Name())) })
	if err == nil && len(entries) == 0 {
		err = fmt.Errorf("%s has none of %s", folder, strings.Join(names, ", "))
	}
	for _, entry := range entries {
		source, err := bounded.File(filepath.Join(folder, entry.Name()), maxTemplateBytes)
		if err == nil {
			source, _, err = transform.Bytes(unicode.BOMOverride(encoding.UTF8Validator), source)
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", entry.Name(), err)
		}
		name := strings.ToLower(entry.Name())
		if name != htmlFile && len(bytes.TrimSpace(source)) == 0 {
			return nil, fmt.Errorf("%s is blank; remove it to get the built-in one", entry.Name())
		}
		sources[name] = string(source)
	}
	return sources, err
}

// fill returns no HTML for a notice, which is sent as it was given.
func (t *Templates) fill(m *claimed) (subject, plain, rich string, err error) {
	if m.Kind == Notice {
		return m.Subject, m.Body, "", nil
	}
	letter, err := m.letter()
	var parts [3]strings.Builder
	for i, execute := range []func(io.Writer, any) error{t.subject.Execute, t.text.Execute, t.html.Execute} {
		if err == nil {
			err = execute(&parts[i], letter)
		}
	}
	return parts[0].String(), parts[1].String(), parts[2].String(), err
}

// render writes the whole message. It comes out the same at each attempt.
func (t *Templates) render(m *claimed, from Address) ([]byte, error) {
	subject, plain, rich, err := t.fill(m)
	if err != nil {
		return nil, err
	}
	boundary, _, _ := strings.Cut(m.MessageID, "@")
	message := gomail.NewMsg(gomail.WithNoDefaultUserAgent(), gomail.WithBoundary(boundary))
	message.FromMailAddress(&from.parsed)
	if err := message.To(m.Recipient); err != nil {
		return nil, err
	}
	// A mail program would decode a title that looks like an encoded word.
	message.Subject(strings.ReplaceAll(shorten(oneLine(subject), maxSubject), "=?", "=\u200b?"))
	message.SetMessageIDWithValue(m.MessageID)
	message.SetDateWithValue(m.CreatedAt)
	message.SetGenHeader("Auto-Submitted", "auto-generated")
	message.SetGenHeader(gomail.HeaderXAutoResponseSuppress, "OOF, AutoReply")
	message.SetBodyString(gomail.TypeTextPlain, plain)
	if strings.TrimSpace(rich) != "" {
		message.AddAlternativeString(gomail.TypeTextHTML, rich)
	}
	var written bytes.Buffer
	_, err = message.WriteTo(&written)
	return written.Bytes(), err
}
