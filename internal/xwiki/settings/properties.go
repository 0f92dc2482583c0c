// Package settings reads xwiki.properties as XWiki does, and says what follows
// from it for the worker beside that XWiki.
//
// It sees the file alone. XWiki also takes settings from its own environment
// and, for mail and the scan, from wiki pages. No error quotes a value that may
// be a password.
package settings

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf16"

	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/soloist/soloist/internal/bounded"
)

const (
	// MaxFileBytes is some fifty times the file that XWiki ships.
	MaxFileBytes = 4 << 20
	maxIncludes  = 100
	// maxVariables bounds the ${...} that one value may lead to, and so ends a loop of them.
	maxVariables = 100
)

// Properties holds each key's values in the order of the file. A nil one has no keys.
type Properties map[string][]string

// Load reads a file and those that it includes.
func Load(path string) (Properties, error) {
	p, budget := Properties{}, maxIncludes
	return p, p.load(path, &budget)
}

func (p Properties) load(path string, budget *int) error {
	if *budget--; *budget < 0 {
		return fmt.Errorf("%s: more than %d includes; do two files include each other?", path, maxIncludes)
	}
	data, err := bounded.File(path, MaxFileBytes)
	if err != nil {
		return unreadable(path, err)
	}
	entries, err := parse(data)
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	for _, e := range entries {
		optional := strings.EqualFold(e.key, "includeOptional")
		if !optional && !strings.EqualFold(e.key, "include") {
			p[e.key] = append(p[e.key], e.value)
			continue
		}
		if !filepath.IsAbs(e.value) {
			e.value = filepath.Join(filepath.Dir(path), e.value)
		}
		if err := p.load(e.value, budget); err != nil && (!optional || !errors.Is(err, fs.ErrNotExist)) {
			return err
		}
	}
	return nil
}

func unreadable(path string, err error) error {
	if failure, ok := errors.AsType[*fs.PathError](err); ok {
		err = failure.Err // it would name the path again
	}
	if errors.Is(err, fs.ErrPermission) {
		return fmt.Errorf("cannot read %s: %w; add the worker's user to the group of XWiki's files", path, err)
	}
	return fmt.Errorf("cannot read %s: %w", path, err)
}

type entry struct{ key, value string }

var (
	lineEnd  = regexp.MustCompile(`\r\n|\r|\n`)
	keyValue = regexp.MustCompile(`^((?:[^\s\\=:]|\\.)*)\s*[=:]?\s*(.*)$`)
	// XWiki splits a value at each comma that is not escaped, as if its key were repeated.
	listItem = regexp.MustCompile(`((?:[^\\,]|\\.)*),`)
	escape   = regexp.MustCompile(`(?:\\u[[:xdigit:]]{4})+|\\.`)
	variable = regexp.MustCompile(`\$?\$\{[^}]*\}`)
)

func parse(data []byte) (entries []entry, err error) {
	// Latin-1 is what XWiki takes the file for.
	text, _, err := transform.String(unicode.BOMOverride(charmap.ISO8859_1.NewDecoder()), string(data))
	if err != nil || strings.ContainsRune(text, 0) {
		return nil, errors.New("is not a text file")
	}
	if strings.HasPrefix(strings.TrimSpace(text), "<") {
		return nil, errors.New("is XML, not XWiki's xwiki.properties")
	}
	var logical strings.Builder
	lines := lineEnd.Split(text, -1)
	for i, line := range lines {
		line = strings.Trim(line, " \t\f")
		if line != "" && line[0] != '#' && line[0] != '!' {
			continued := (len(line)-len(strings.TrimRight(line, `\`)))%2 == 1
			if continued {
				line = line[:len(line)-1]
			}
			if logical.WriteString(line); continued && i < len(lines)-1 {
				continue
			}
		} else if i < len(lines)-1 {
			continue
		}
		if found := keyValue.FindStringSubmatch(logical.String()); found != nil && found[1] != "" {
			for _, item := range listItem.FindAllStringSubmatch(found[2]+",", -1) {
				entries = append(entries, entry{unescape(found[1]), unescape(strings.TrimSpace(item[1]))})
			}
		}
		logical.Reset()
	}
	return entries, nil
}

// unescape keeps a backslash that escapes nothing, as in a Windows path.
func unescape(text string) string {
	return escape.ReplaceAllStringFunc(text, func(found string) string {
		if i := strings.IndexByte("tnrf", found[1]); i >= 0 {
			return "\t\n\r\f"[i : i+1]
		}
		if strings.IndexByte(`\:#=!'", `, found[1]) >= 0 {
			return found[1:]
		}
		if found[1] != 'u' || len(found) == 2 {
			return found
		}
		var units []uint16
		for _, digits := range strings.Split(found, `\u`)[1:] {
			unit, _ := strconv.ParseUint(digits, 16, 16) // the pattern checked them
			units = append(units, uint16(unit))
		}
		return string(utf16.Decode(units))
	})
}

// Text is a key's first value, as XWiki takes it, or empty. It fills in
// ${other.key}, and ${env:NAME} from this process's environment.
func (p Properties) Text(key string) (string, error) {
	budget := maxVariables
	text, ok := p.expand(key, &budget)
	if !ok {
		return "", fmt.Errorf("%s holds a ${...} that has no value here", key)
	}
	return text, nil
}

func (p Properties) expand(key string, budget *int) (text string, ok bool) {
	if len(p[key]) == 0 {
		return "", true
	}
	ok = true
	text = variable.ReplaceAllStringFunc(p[key][0], func(found string) string {
		if strings.HasPrefix(found, "$$") {
			return found[1:]
		}
		name, value, known := found[2:len(found)-1], "", false
		if *budget--; *budget >= 0 && len(p[name]) > 0 {
			value, known = p.expand(name, budget)
		} else if name, isEnv := strings.CutPrefix(name, "env:"); isEnv {
			value, known = os.LookupEnv(name)
		}
		ok = ok && known
		return value
	})
	return text, ok
}

// Bool reads a switch.
func (p Properties) Bool(key string, fallback bool) (bool, error) {
	text, err := p.Text(key)
	switch strings.ToLower(text) {
	case "":
		return fallback, err
	case "true", "yes", "y", "on", "1":
		return true, nil
	case "false", "no", "n", "off", "0":
		return false, nil
	}
	return fallback, fmt.Errorf("%s is %.40q; write true or false", key, text)
}

// Int reads a whole number of Java's size.
func (p Properties) Int(key string, fallback int) (int, error) {
	text, err := p.Text(key)
	if text == "" {
		return fallback, err
	}
	n, err := strconv.ParseInt(text, 10, 32)
	if err != nil {
		return fallback, fmt.Errorf("%s is %.40q; write a whole number up to 2147483647", key, text)
	}
	return int(n), nil
}
