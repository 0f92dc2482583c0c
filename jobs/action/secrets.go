package action

import (
	"cmp"
	"encoding/json"
	"fmt"
	"html"
	"io"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/soloist/soloist/internal/fault"
	"github.com/soloist/soloist/pages"
)

const maxSecretBytes = 16 << 10

var (
	// reference matches ${name}, and $${ which stands for a plain ${.
	reference  = regexp.MustCompile(`\$\$\{|\$\{[^}]*\}?`)
	secretName = regexp.MustCompile(`^\$\{([\w-][\w.-]*)\}$`)
)

func (p *Performer) allowSecrets(field string, values pages.Values) error {
	for _, name := range values.Names() {
		for _, ref := range reference.FindAllString(values[name], -1) {
			switch {
			case ref == "$${":
			case !secretName.MatchString(ref):
				return fault.Fieldf(field+"."+name, "%.80q does not name a file in the secrets folder; write $${ for a plain ${", ref)
			case p.config.SecretsDir == "":
				return fault.Fieldf(field+"."+name, "names a secret, and this member has none; start it with --secrets-dir")
			}
		}
	}
	return nil
}

// expand fills in the secrets of a value that allowSecrets passed, and has out
// hide them, also as an app is likely to echo them.
func (p *Performer) expand(value string, out *capture) (string, error) {
	var failure error
	expanded := reference.ReplaceAllStringFunc(value, func(ref string) string {
		if ref == "$${" {
			return "${"
		}
		name := ref[2 : len(ref)-1]
		secret, err := ReadSecret(filepath.Join(p.config.SecretsDir, name))
		if err != nil {
			failure = cmp.Or(failure, fmt.Errorf("cannot read secret %s: %w", name, err))
			return ""
		}
		quoted, _ := json.Marshal(secret) // a string always marshals
		forms := []string{secret, string(quoted[1 : len(quoted)-1]), strings.ReplaceAll(secret, "/", `\/`), url.QueryEscape(secret), html.EscapeString(secret)}
		slices.Sort(forms)
		out.secrets = append(out.secrets, slices.Compact(forms)...)
		return secret
	})
	return expanded, failure
}

// ReadSecret reads a file that holds one secret, less the space around it.
func ReadSecret(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	content, err := io.ReadAll(io.LimitReader(transform.NewReader(file, unicode.BOMOverride(transform.Nop)), maxSecretBytes+1))
	secret := strings.TrimSpace(string(content))
	if err == nil && (secret == "" || len(content) > maxSecretBytes) {
		err = fmt.Errorf("%s must hold 1 to %d bytes", path, maxSecretBytes)
	}
	return secret, err
}
