// Package xmldoc reads the XML that XWiki writes, which encoding/xml alone refuses: version 1.1,
// its references to control characters, and character sets other than UTF-8.
//
// It resolves no external entity. A document that is cut short is an error. Callers bound the size.
package xmldoc

import (
	"bytes"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"

	"golang.org/x/net/html/charset"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Control characters pass through the decoder as the 32 code points from this one, which Unicode
// reserves for a program's internal use.
const firstStandIn = '\uFDD0'

var (
	declaration   = regexp.MustCompile(`^\s*<\?xml\s[^>]*\?>`)
	encodingLabel = regexp.MustCompile(`encoding\s*=\s*["']([^"']*)`)
	// Comments and CDATA match too, so that what looks like a reference in them is left alone.
	lowReference = regexp.MustCompile(`(?s)<!--.*?-->|<!\[CDATA\[.*?\]\]>|&#(?:x0*[01]?[[:xdigit:]]|0*\d\d?);`)
)

// Unmarshal is [xml.Unmarshal] for such documents. It does not fill ",innerxml" fields.
func Unmarshal[T any](data []byte, into *T) error {
	data, err := toUTF8(data)
	if err != nil {
		return err
	}
	data = declaration.ReplaceAll(data, nil)
	if bytes.Contains(data, []byte("&#")) {
		data = lowReference.ReplaceAllFunc(data, hideControl)
	}
	err = xml.NewTokenDecoder(restorer{xml.NewDecoder(bytes.NewReader(data))}).Decode(into)
	if errors.Is(err, io.EOF) {
		return errors.New("no XML element found")
	}
	return err
}

func toUTF8(data []byte) ([]byte, error) {
	var decoder transform.Transformer = transform.Nop
	if label := encodingLabel.FindSubmatch(declaration.Find(data)); label != nil {
		encoding, name := charset.Lookup(string(label[1]))
		if encoding == nil {
			return nil, fmt.Errorf("unknown character set %q", label[1])
		}
		// UTF-8's decoder would hide bad bytes, which the XML decoder reports with their line.
		if name != "utf-8" {
			decoder = encoding.NewDecoder()
		}
	}
	data, _, err := transform.Bytes(unicode.BOMOverride(decoder), data)
	return data, err
}

func hideControl(match []byte) []byte {
	if match[0] != '&' {
		return match
	}
	digits, base := string(match[2:len(match)-1]), 10
	if digits[0] == 'x' {
		digits, base = digits[1:], 16
	}
	code, err := strconv.ParseInt(digits, base, 8)
	if err != nil || code == 0 || code >= ' ' {
		return match
	}
	return []byte(string(firstStandIn + rune(code)))
}

// A restorer turns the stand-ins back into control characters.
type restorer struct{ decoder *xml.Decoder }

func (r restorer) Token() (xml.Token, error) {
	token, err := r.decoder.Token()
	switch t := token.(type) {
	case xml.CharData:
		token = xml.CharData(bytes.Map(restore, t))
	case xml.StartElement:
		for i := range t.Attr {
			t.Attr[i].Value = strings.Map(restore, t.Attr[i].Value)
		}
	}
	return token, err
}

func restore(r rune) rune {
	if firstStandIn < r && r < firstStandIn+' ' {
		return r - firstStandIn
	}
	return r
}
