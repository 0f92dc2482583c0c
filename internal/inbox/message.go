package inbox

import (
	"bytes"
	"errors"
	"io"
	"mime"
	"mime/multipart"
	"mime/quotedprintable"
	"net/mail"
	"strings"
)

// Message is a mail as a mail program shows it.
type Message struct {
	To                  string // of the envelope
	Header              mail.Header
	Subject, Text, HTML string
}

// Parse reads quoted-printable text, alone or beside HTML.
func Parse(content []byte) (m Message, err error) {
	parsed, err := mail.ReadMessage(bytes.NewReader(content))
	if err != nil {
		return m, err
	}
	m.Header = parsed.Header
	if m.Subject, err = new(mime.WordDecoder).DecodeHeader(m.Header.Get("Subject")); err != nil {
		return m, err
	}
	_, parameters, _ := mime.ParseMediaType(m.Header.Get("Content-Type")) // none is text
	if parameters["boundary"] == "" {
		text, err := io.ReadAll(quotedprintable.NewReader(parsed.Body))
		m.Text = string(text)
		return m, err
	}
	for parts := multipart.NewReader(parsed.Body, parameters["boundary"]); ; {
		part, err := parts.NextPart()
		if errors.Is(err, io.EOF) {
			return m, nil
		}
		var body []byte
		if err == nil {
			body, err = io.ReadAll(part)
		}
		if err != nil {
			return m, err
		}
		if strings.HasPrefix(part.Header.Get("Content-Type"), "text/html") {
			m.HTML = string(body)
		} else {
			m.Text = string(body)
		}
	}
}
