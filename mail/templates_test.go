package mail

import (
	"bytes"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/net/html"

	"github.com/soloist/soloist/internal/inbox"
	"github.com/soloist/soloist/internal/pgtest"
	"github.com/soloist/soloist/internal/postgres"
)

func write(t *testing.T, folder string, stories ...Story) (inbox.Message, []byte) {
	t.Helper()
	templates, err := LoadTemplates(folder)
	pgtest.Must(t, err)
	m := &claimed{Kind: LiveMail, Recipient: "ann@example.com", MessageID: "id@example.com", TimeZone: "Asia/Tokyo"}
	for _, story := range stories {
		m.stories = append(m.stories, story.harmless())
	}
	raw, err := templates.render(m, address(t, "Wiki <wiki@example.com>"))
	pgtest.Must(t, err)
	message, err := inbox.Parse(raw)
	pgtest.Must(t, err)
	return message, raw
}

func FuzzAnAppsTextStaysText(f *testing.F) {
	f.Add("Hi\r\nBcc: eve@example.com\r\n\r\n.\r\n", "javascript:alert(1)")
	f.Add(`<script>alert(1)</script><a href="x">`, `https://example.com/"><script>?a b`)
	f.Add("Отчёт 報告 😀 "+strings.Repeat("長", 900), " JavaScript://example.com/%0aalert(1)")
	f.Add("=?utf-8?q?=0D=0ABcc:_eve?=", "data:text/html,x")
	f.Add(strings.Repeat("x", 4000), "//example.com")
	f.Fuzz(func(t *testing.T, text, link string) {
		text, link = postgres.Text(text), postgres.Text(link)
		m, raw := write(t, "", Story{Type: text, Wiki: "w", Title: text, Summary: text, Author: text, URL: link})
		headers := strings.Join(slices.Sorted(maps.Keys(m.Header)), " ")
		if headers != "Auto-Submitted Content-Type Date From Message-Id Mime-Version Subject To X-Auto-Response-Suppress" {
			t.Errorf("the headers are %s", headers)
		}
		for line := range bytes.Lines(raw) {
			if len(line) > 1000 || bytes.ContainsFunc(line, func(r rune) bool { return r > '~' }) {
				t.Errorf("SMTP cannot carry %q", line)
			}
		}
		shown := oneLine(text)
		if start := strings.TrimSuffix(shorten(shown, 50), "…"); !strings.HasPrefix(strings.ReplaceAll(m.Subject, "\u200b", ""), strings.ReplaceAll(start, "\u200b", "")) {
			t.Errorf("the subject is %q", m.Subject)
		}
		document, err := html.Parse(strings.NewReader(m.HTML))
		pgtest.Must(t, err)
		var visible string
		for node := range document.Descendants() {
			switch {
			case node.Type == html.TextNode:
				visible += node.Data
			case node.Data == "a" && len(node.Attr) == 1 && strings.HasPrefix(node.Attr[0].Val, "http"):
			case !slices.Contains(strings.Fields("html head body h3 ul li div p"), node.Data):
				t.Errorf("the HTML has a %s %v", node.Data, node.Attr)
			}
		}
		if !strings.Contains(m.Text, shown) || !strings.Contains(visible, shown) {
			t.Errorf("the title is lost from %q or %q", m.Text, visible)
		}
	})
}

func TestAMailGroupsItsEventsByPageAndComesOutTheSameAgain(t *testing.T) {
	t.Parallel()
	at := func(minute int) time.Time { return time.Date(2026, 3, 1, 0, minute, 0, 0, time.UTC) }
	stories := []Story{
		{Wiki: "w", Page: "A.One", Title: "One", Type: "comment", Author: "bob", Summary: "Nice.", Date: at(3)},
		{Wiki: "w", Page: "A.Two", Type: "delete", Date: at(2)},
		{Wiki: "w", Page: "A.One", Title: "One", Type: "create", URL: "https://example.com/one", Date: at(1)},
	}
	m, raw := write(t, "", stories...)
	const want = "One\nhttps://example.com/one\n\n  1 Mar 09:01 JST: create\n  1 Mar 09:03 JST: comment by bob\n    Nice.\n\nA.Two\n\n  1 Mar 09:02 JST: delete\n\n"
	if !strings.HasPrefix(strings.ReplaceAll(m.Text, "\r", ""), want) || m.Subject != "3 events: One, and more" {
		t.Errorf("%s\n\n%s", m.Subject, m.Text)
	}
	slices.Reverse(stories)
	if _, again := write(t, "", stories...); !bytes.Equal(raw, again) {
		t.Errorf("first:\n%s\nthen:\n%s", raw, again)
	}
}

func TestAnOperatorsTemplatesAreUsedOrRefusedAtOnce(t *testing.T) {
	t.Parallel()
	folder := func(name, content string) string {
		dir := t.TempDir()
		pgtest.Must(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600))
		return dir
	}
	if m, _ := write(t, folder("Subject.TXT", "\uFEFFNeu: {{.Count}}\r\n"), Story{Wiki: "w"}); m.Subject != "Neu: 1" || m.HTML == "" {
		t.Errorf("with another subject: %+v", m)
	}
	if m, _ := write(t, folder("body.html", "\n"), Story{Wiki: "w"}); m.HTML != "" || m.Text == "" {
		t.Errorf("with no HTML: %+v", m)
	}
	for name, content := range map[string]string{"body.txt": "{{.Nope}}", "body.html": "<a href='{{.User}}", "subject.txt": "caf\xe9", "other.txt": ""} {
		if _, err := LoadTemplates(folder(name, content)); !strings.Contains(fmt.Sprint(err), strings.Replace(name, "other.txt", "none of", 1)) {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestABlankSubjectOrTextIsRefused(t *testing.T) {
	t.Parallel()
	for _, name := range []string{subjectFile, textFile} {
		dir := t.TempDir()
		pgtest.Must(t, os.WriteFile(filepath.Join(dir, name), []byte("\uFEFF\r\n"), 0o600))
		if _, err := LoadTemplates(dir); !strings.Contains(fmt.Sprint(err), name+" is blank") {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestADeferredMailBacksOffAndFailsInTheEnd(t *testing.T) {
	t.Parallel()
	var (
		m      claimed
		waited time.Duration
	)
	for v := fateOf(&m, result{outcome: deferred}); v.state == Pending; v = fateOf(&m, result{outcome: deferred}) {
		m.Attempts, waited = v.attempts, waited+v.backoff
	}
	if waited < 3*24*time.Hour || waited > 4*24*time.Hour {
		t.Errorf("it gave up after %s", waited)
	}
}
