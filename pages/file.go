package pages

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"reflect"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/soloist/soloist/internal/fault"
)

// Limits of one file or request.
const (
	MaxFileBytes = 64 << 20
	MaxPages     = 250_000
)

// Parse reads a file of YAML or JSON that holds one page, a list of them, or
// several YAML documents. It checks field names and types; Store.Apply checks
// the values.
func Parse(file []byte) ([]Definition, error) {
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), file)
	if err != nil {
		return nil, fault.New(fault.Invalid, "not text: %v", err)
	}
	// YAML reads most JSON, but not its escapes for characters such as emoji.
	if json.Valid(text) {
		return ParseJSON(text)
	}
	var found collector
	for decoder := yaml.NewDecoder(bytes.NewReader(text)); ; {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return found.result()
		} else if err != nil {
			return nil, yamlFault(err, text)
		}
		items := document.Content
		if items[0].Kind == yaml.SequenceNode {
			items = items[0].Content
		}
		for _, item := range items {
			if !isNull(item) {
				found.add(item)
			}
		}
	}
}

func yamlFault(err error, text []byte) error {
	message := strings.TrimPrefix(err.Error(), "yaml: ")
	switch {
	case bytes.ContainsRune(text, '\u00a0'):
		message += "; the file holds a no-break space, which YAML does not take for a space"
	case strings.Contains(message, "alphabetic or numeric character"), strings.Contains(message, "unknown anchor"):
		message += `; a value that begins with * needs quotes, as in cron: "*/5 * * * * ?"`
	case strings.Contains(message, "expected ',' or"):
		message += "; inside braces or brackets, quote a value that holds a ? or a comma"
	case strings.Contains(message, "cannot start any token"):
		message += "; indent with spaces, not tabs, and quote a value that begins with @ or %"
	}
	return fault.New(fault.Invalid, "not valid YAML or JSON: %s", message)
}

// ParseJSON reads one page or an array of them.
func ParseJSON(text []byte) ([]Definition, error) {
	if !utf8.Valid(text) {
		return nil, fault.New(fault.Invalid, "not UTF-8 text; save it as UTF-8")
	}
	var whole json.RawMessage
	if err := json.Unmarshal(text, &whole); err != nil {
		return nil, fault.New(fault.Invalid, "not valid JSON: %v", err)
	}
	decoder := json.NewDecoder(bytes.NewReader(whole))
	decoder.UseNumber()
	if whole[0] == '[' {
		_, _ = decoder.Token() // valid, as checked above
	}
	var found collector
	for decoder.More() {
		found.add(jsonNode(decoder))
	}
	return found.result()
}

// jsonNode reads the next value of valid JSON, so that one strict decoder
// serves both formats.
func jsonNode(decoder *json.Decoder) *yaml.Node {
	token, _ := decoder.Token()
	switch token := token.(type) {
	case json.Delim:
		node := &yaml.Node{Kind: yaml.SequenceNode}
		if token == '{' {
			node.Kind = yaml.MappingNode
		}
		for decoder.More() {
			node.Content = append(node.Content, jsonNode(decoder))
		}
		_, _ = decoder.Token()
		return node
	case string:
		return &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: token}
	case nil:
		return &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!null"}
	default:
		return &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: fmt.Sprint(token)}
	}
}

// collector gathers the pages of one file, and its faults.
type collector struct {
	pages  []Definition
	faults fault.Fields
	decoder
}

func (c *collector) add(node *yaml.Node) {
	if len(c.pages) > MaxPages {
		return
	}
	var d Definition
	if err := c.decode(node, reflect.ValueOf(&d).Elem(), ""); err != nil {
		c.faults.Add(len(c.pages), Subject(d.ID), err)
	}
	d.ID = strings.TrimSpace(d.ID)
	c.pages = append(c.pages, d)
}

func (c *collector) result() ([]Definition, error) {
	if len(c.pages) > MaxPages {
		return nil, fault.New(fault.Invalid, "more than %d pages at once", MaxPages)
	}
	if err := c.faults.Err(); err != nil {
		return nil, err
	}
	return c.pages, nil
}

// WriteYAML writes a page as one YAML document that Parse reads back the same.
func WriteYAML(w io.Writer, d Definition) error {
	decoder := json.NewDecoder(strings.NewReader(jsonText(d)))
	decoder.UseNumber()
	node := jsonNode(decoder)
	restyle(node)
	if _, err := io.WriteString(w, "---\n"); err != nil {
		return err
	}
	encoder := yaml.NewEncoder(w)
	encoder.SetIndent(2)
	return errors.Join(encoder.Encode(node), encoder.Close())
}

// restyle quotes the text that a block cannot hold, and leaves numbers bare.
func restyle(node *yaml.Node) {
	switch first, _, multiline := strings.Cut(node.Value, "\n"); {
	case node.Kind == yaml.SequenceNode:
		node.Style = yaml.FlowStyle
	case node.Value == "<<", multiline && (first == "" || first != strings.TrimSpace(first)), strings.ContainsAny(node.Value, "\u0085\u2028\u2029"):
		node.Style = yaml.DoubleQuotedStyle
	case node.Value != "" && strings.Trim(node.Value, "0123456789") == "":
		node.Tag = ""
	}
	for _, child := range node.Content {
		restyle(child)
	}
}

func jsonText[T any](value T) string {
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(value) // plain data
	return strings.TrimSpace(text.String())
}
