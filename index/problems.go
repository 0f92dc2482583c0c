package index

import (
	"fmt"
	"slices"
	"sync"

	"github.com/soloist/soloist/internal/postgres"
)

const (
	// maxNamed is how many problems, or other names, one report keeps.
	maxNamed     = 100
	maxLineRunes = 1000
)

// problems gathers what made a result partial. It is safe for concurrent use.
type problems struct {
	mu   sync.Mutex
	seen map[string]bool
	all  []string
}

func (p *problems) add(errs ...error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.seen == nil {
		p.seen = map[string]bool{}
	}
	for _, err := range errs {
		if text := line(err.Error()); !p.seen[text] {
			p.seen[text], p.all = true, append(p.all, text)
		}
	}
}

func (p *problems) list() []string { return abridge(p.all) }

// line makes text from outside fit to store.
func line(text string) string { return fmt.Sprintf("%.*s", maxLineRunes, postgres.Text(text)) }

// abridge returns the first few in storable form, and never nil.
func abridge[T any](all []T) []string {
	lines := []string{}
	for _, item := range all[:min(len(all), maxNamed)] {
		lines = append(lines, line(fmt.Sprint(item)))
	}
	if len(all) > maxNamed {
		lines = append(lines, fmt.Sprintf("and %d more", len(all)-maxNamed))
	}
	return lines
}

// summary is a task's last note.
func summary(result string, problems ...[]string) string {
	if all := slices.Concat(problems...); len(all) > 0 {
		return result + "; partial: " + firstOf(all)
	}
	return result
}

func firstOf(lines []string) string {
	if len(lines) > 1 {
		return lines[0] + " (and more)"
	}
	return lines[0]
}
