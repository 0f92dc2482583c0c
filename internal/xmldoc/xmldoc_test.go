package xmldoc

import (
	"encoding/xml"
	"fmt"
	"strings"
	"testing"
)

type note struct {
	XMLName xml.Name `xml:"n"`
	Title   string   `xml:"t,attr"`
	Text    string   `xml:",chardata"`
}

func TestReadsWhatXWikiWrites(t *testing.T) {
	for document, want := range map[string]string{
		`<?xml version="1.1" encoding="UTF-8"?><n t="&#2;">é&#x1B;&#08;&#65;&#xd;</n>`: "\x02é\x1b\bA\r",
		`<?xml version='1.1'?><n><!-- <![CDATA[ -->&#1;<![CDATA[&#1;]]>&amp;#1;</n>`:   "\x01&#1;&#1;",
		"<?xml version=\"1.0\" encoding=\"ISO-8859-1\"?><n>\xe9</n>":                   "é",
		"\xef\xbb\xbf<?xml version=\"1.1\"?><n>é</n>":                                  "é",
		"\xff\xfe<\x00n\x00>\x00\xe9\x00<\x00/\x00n\x00>\x00":                          "é",
	} {
		var got note
		if err := Unmarshal([]byte(document), &got); err != nil || got.Title+got.Text != want {
			t.Errorf("%q: got %q, %v; want %q", document, got.Title+got.Text, err, want)
		}
	}
}

func TestErrorsNameTheCause(t *testing.T) {
	for document, want := range map[string]string{
		"":            "no XML element",
		"<n>\nhalf":   "line 2: unexpected EOF",
		"<html/>":     "<html>",
		"<n>&#0;</n>": "illegal character",
		"<?xml version='1.0' encoding='UTF-8'?><n>\xe9</n>":        "invalid UTF-8",
		"<?xml version='1.0' encoding='klingon'?><n/>":             "klingon",
		`<!DOCTYPE n [<!ENTITY e SYSTEM "absent.txt">]><n>&e;</n>`: "&e;",
	} {
		if err := Unmarshal([]byte(document), &note{}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", document, err, want)
		}
	}
}

func FuzzReferencesSurvive(f *testing.F) {
	f.Add("<n>\x01\x1f &#1;</n>")
	f.Fuzz(func(t *testing.T, text string) {
		_ = Unmarshal([]byte(text), &note{}) // any bytes may be refused, but none may panic
		var escaped, want strings.Builder
		for _, r := range text {
			if r > 0 && r < 0xD800 {
				fmt.Fprintf(&escaped, "&#x%x;", r)
				want.WriteRune(r)
			}
		}
		var got note
		if err := Unmarshal([]byte("<n>"+escaped.String()+"</n>"), &got); err != nil || got.Text != want.String() {
			t.Errorf("got %q, %v; want %q", got.Text, err, want.String())
		}
	})
}
