package index

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/soloist/soloist/internal/plural"
	"github.com/soloist/soloist/internal/postgres"
)

// maxNoticed is how many findings a notice spells out.
const maxNoticed = 200

// announce mails the open findings that were never mailed under any of their
// names, and says how many those are. Call it exclusively.
func (s *Service) announce(ctx context.Context, tx pgx.Tx, trouble []string) (int, error) {
	if s.config.Notify == nil {
		return 0, nil
	}
	// The statement does not see its own insert, which also adds the new names of old findings.
	fresh, err := postgres.Column[Vulnerability](ctx, tx, `
		WITH open AS (
		    SELECT * FROM `+findingStates+` f WHERE state = 'open'
		), recorded AS (
		    INSERT INTO soloist.announcements SELECT extension, version, unnest(names) FROM open ON CONFLICT DO NOTHING
		)
		SELECT `+vulnerability+` FROM open f
		WHERE (SELECT true FROM soloist.announcements a
		       WHERE (a.extension, a.version) = (f.extension, f.version) AND a.name = ANY (f.names) LIMIT 1) IS NULL
		ORDER BY rank, extension, version, id`, s.Scope)
	if err != nil || len(fresh) == 0 {
		return 0, err
	}
	subject, text := notice(fresh, trouble)
	return len(fresh), s.config.Notify(ctx, tx, subject, text)
}

// notice takes the findings worst first. Text from advisories stays out of the
// subject, and on its own line.
func notice(fresh []Vulnerability, trouble []string) (subject, text string) {
	subject = fmt.Sprintf("%s (highest severity: %s)", plural.Count(len(fresh), "new security vulnerability", "new security vulnerabilities"), fresh[0].Severity)
	var body strings.Builder
	say := func(label, value string) {
		if value != "" {
			fmt.Fprintf(&body, "%s%s\n", label, strings.Join(strings.Fields(value), " "))
		}
	}
	for _, v := range fresh[:min(len(fresh), maxNoticed)] {
		say("", fmt.Sprintf("%s in %s %s", v.ID, v.Extension, v.Version))
		say("  ", v.Summary)
		say("  Severity: ", v.Rating())
		say("  Also known as: ", strings.Join(v.Aliases, ", "))
		say("  Fixed in: ", cmp.Or(v.FixVersion, "no version yet"))
		say("  Advised version: ", v.Advised)
		say("  Members: ", strings.Join(v.Members, ", "))
		say("  ", v.URL)
		body.WriteString("\n")
	}
	if len(fresh) > maxNoticed {
		say("", fmt.Sprintf("And %d more.", len(fresh)-maxNoticed))
	}
	if len(trouble) > 0 {
		say("The scan was partial, so there may be others: ", firstOf(trouble))
	}
	say("", "To see all that are open: worker vulnerabilities")
	return subject, body.String()
}
