package osv

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	cvss20 "github.com/pandatix/go-cvss/20"
	cvss30 "github.com/pandatix/go-cvss/30"
	cvss31 "github.com/pandatix/go-cvss/31"
	cvss40 "github.com/pandatix/go-cvss/40"
)

// A Severity is a band of CVSS scores. Higher is worse, but Unknown is not thereby harmless.
type Severity int

// The severities.
const (
	Unknown Severity = iota
	None
	Low
	Medium
	High
	Critical
)

var severityNames = []string{"unknown", "none", "low", "medium", "high", "critical"}

func (s Severity) String() string { return severityNames[s] }

// ParseSeverity reads the name of a severity in any case, and GitHub's "moderate".
func ParseSeverity(name string) (Severity, error) {
	if strings.EqualFold(name, "moderate") {
		return Medium, nil
	}
	if i := slices.Index(severityNames, strings.ToLower(name)); i >= 0 {
		return Severity(i), nil
	}
	return Unknown, fmt.Errorf("severity %q is not one of %s", name, strings.Join(severityNames, ", "))
}

func severityOf(score float64) Severity {
	switch {
	case score >= 9:
		return Critical
	case score >= 7:
		return High
	case score >= 4:
		return Medium
	case score > 0:
		return Low
	}
	return None
}

type vector struct{ Type, Score string }

// rate scores f by the newest kind of vector that can be read, and reports one that could not.
func (f *Finding) rate(vectors []vector, databaseSpecific json.RawMessage) (flaw error) {
	for _, kind := range []string{"CVSS_V4", "CVSS_V3", "CVSS_V2"} {
		for _, v := range vectors {
			if v.Type != kind {
				continue
			}
			text := strings.TrimSpace(v.Score)
			score, err := scoreOf(text)
			if err == nil {
				f.Score, f.Vector, f.Severity = score, text, severityOf(score)
				return flaw
			}
			flaw = cmp.Or(flaw, fmt.Errorf("vector %q: %w", v.Score, err))
		}
	}
	var label struct{ Severity string }
	if json.Unmarshal(databaseSpecific, &label) == nil {
		f.Severity, _ = ParseSeverity(label.Severity) // another database's word leaves it unknown
	}
	return flaw
}

func scoreOf(text string) (float64, error) {
	switch prefix, _, _ := strings.Cut(text, "/"); prefix {
	case "CVSS:4.0":
		return scoreWith(text, cvss40.ParseVector, (*cvss40.CVSS40).Score)
	case "CVSS:3.1":
		return scoreWith(text, cvss31.ParseVector, (*cvss31.CVSS31).BaseScore)
	case "CVSS:3.0":
		return scoreWith(text, cvss30.ParseVector, (*cvss30.CVSS30).BaseScore)
	}
	return scoreWith(text, cvss20.ParseVector, (*cvss20.CVSS20).BaseScore)
}

func scoreWith[V any](text string, parse func(string) (V, error), score func(V) float64) (float64, error) {
	parsed, err := parse(text)
	if err != nil {
		return 0, err
	}
	return score(parsed), nil
}
