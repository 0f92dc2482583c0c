package settings

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding/unicode"
	"pgregory.net/rapid"

	"github.com/soloist/soloist/internal/pgtest"
)

func write(t *testing.T, path, text string) string {
	t.Helper()
	pgtest.Must(t, os.MkdirAll(filepath.Dir(path), 0o700))
	pgtest.Must(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

// derived loads a file, and gives all that follows from it or the first error.
func derived(t *testing.T, text string) string {
	p, err := Load(write(t, filepath.Join(t.TempDir(), "xwiki.properties"), text))
	if err != nil {
		return err.Error()
	}
	var values []string
	for _, read := range []func() (string, error){p.MemberID, p.Standalone, p.IndexScope, p.ExtensionsDir, p.SMTPURL, p.MailFrom} {
		value, err := read()
		if err != nil {
			return err.Error()
		}
		values = append(values, value)
	}
	work, err := p.Work()
	if err != nil {
		return err.Error()
	}
	return fmt.Sprintf("%s|scheduler %v, scan %v, mail %v", strings.Join(values, "|"), work.Scheduler, work.Scan, work.LiveMail())
}

func TestAFileGivesTheSameHoweverItWasSaved(t *testing.T) {
	data, err := os.ReadFile("testdata/xwiki.properties")
	pgtest.Must(t, err)
	text := string(data)
	wide, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
	const want = "wiki-1|false|shared|/var/lib/xwiki/data/extension/repository|" +
		"smtp://wiki%40example.com:p%40ss,w%3Ard%2F%231@smtp.example.com:587|Wiki <wiki@example.com>|scheduler false, scan false, mail false"
	for name, variant := range map[string]string{
		"plain": text, "BOM": "\uFEFF" + text, "UTF-16": wide,
		"CRLF": strings.ReplaceAll(text, "\n", "\r\n"), "CR": strings.ReplaceAll(text, "\n", "\r"),
		"stray spaces": strings.ReplaceAll(text, "\n", " \t\n  "), "no last line end": strings.TrimSpace(text),
		"capitals":  strings.NewReplacer("true", "TRUE", "false", "Off", "=remote", "=Remote").Replace(text),
		"continued": strings.ReplaceAll(text, "smtp.example", "smtp.\\\n   example"),
		"colons":    strings.ReplaceAll(text, "enabled = false", "enabled:false"),
		"repeated":  text + "observation.remote.id = XWiki takes the first\n",
	} {
		if got := derived(t, variant); got != want {
			t.Errorf("%s: got %s", name, got)
		}
	}
}

func TestWhatEachSettingGives(t *testing.T) {
	t.Setenv("POD_NAME", "pod-7")
	permanent := t.TempDir()
	write(t, filepath.Join(permanent, "observation", "id.txt"), "from-the-file\r\n")
	included := write(t, filepath.Join(t.TempDir(), "more"), "observation.remote.id=included")
	for text, want := range map[string]string{
		"": "|true|member||||scheduler true, scan true, mail true",
		"environment.permanentDirectory=" + permanent:                               "from-the-file|",
		"environment.permanentDirectory=/not/started/yet":                           "|true|member|/not/started/yet/extension/repository|",
		"name=${env:POD_NAME}\nobservation.remote.id=x-${name}-$${a}":               "x-pod-7-${a}|",
		"observation.remote.id=caf\xe9 caf\\u00e9 C:\\data":                         `café café C:\data|`,
		"includeOptional=missing\ninclude=" + included:                              "included|",
		`observation.remote.id=a\,b , c`:                                            "a,b|true|",
		"notifications.emails.enabled=false":                                        "mail false",
		"mail.sender.host=relay":                                                    "|smtp://relay:25?tls=off|",
		"mail.sender.host=::1\nmail.sender.username=u":                              "|smtp://[::1]:25?tls=off|",
		"mail.sender.host=h\nmail.sender.username=u\nmail.sender.password=p":        "|smtp://u:p@h:25|",
		"mail.sender.host=h\nmail.sender.properties=a=b, mail.smtp.ssl.enable=true": "|smtps://h:25|",

		"scheduler.enabled=false # ours":                             `scheduler.enabled is "false # ours"; write true or false`,
		"solr.type=cloud":                                            "write embedded or remote",
		"notifications.emails.live.graceTime=99999999999":            "write a whole number",
		"mail.sender.host=h\nmail.sender.port=0":                     "write a port",
		"mail.sender.host=h\nmail.sender.password=${hunter2}":        "mail.sender.password holds a ${...} that has no value here",
		"observation.remote.id=${a}${a}\na=${observation.remote.id}": "has no value here",
		"environment.permanentDirectory=data":                        "is relative",
		"include=xwiki.properties":                                   "include each other",
		"include=missing":                                            "no such file",
		"<?xml version='1.0'?>":                                      "is XML",
		"PK\x03\x04\x00":                                             "not a text file",
		strings.Repeat("#", MaxFileBytes+1):                          "larger than the limit",
	} {
		if got := derived(t, text); !strings.Contains(got, want) || strings.Contains(got, "hunter2") {
			t.Errorf("%.80q gave %q, want %q in it", text, got, want)
		}
	}
}

func TestAnyEscapedTextIsReadBack(t *testing.T) {
	escaped := func(text string) (out string) {
		for _, unit := range utf16.Encode([]rune(text)) {
			if 'a' <= unit && unit <= 'z' {
				out += string(rune(unit))
			} else if strings.ContainsRune(`\:=#,`, rune(unit)) {
				out += `\` + string(rune(unit))
			} else {
				out += fmt.Sprintf(`\u%04x`, unit)
			}
		}
		return out
	}
	rapid.Check(t, func(t *rapid.T) {
		want := entry{rapid.StringN(1, 20, -1).Draw(t, "key"), rapid.String().Draw(t, "value")}
		got, err := parse([]byte(escaped(want.key) + rapid.SampledFrom([]string{"=", " : ", "\t", " =\\\n "}).Draw(t, "between") + escaped(want.value)))
		if diff := cmp.Diff([]entry{want}, got, cmp.AllowUnexported(entry{})); diff != "" || err != nil {
			t.Fatal(diff, err)
		}
	})
}

func FuzzParse(f *testing.F) {
	f.Add([]byte("a = ${b}\\\n\\u00e9\\\nb:${a}\r! c\\"))
	f.Fuzz(func(t *testing.T, data []byte) {
		entries, _ := parse(data)
		p := Properties{}
		for _, e := range entries {
			if p[e.key] = append(p[e.key], e.value); e.key == "" {
				t.Error("an entry has no key")
			}
		}
		for key, values := range p {
			if text, err := p.Text(key); !strings.Contains(values[0], "${") && (text != values[0] || err != nil) {
				t.Errorf("%q became %q, %v", values[0], text, err)
			}
		}
	})
}
