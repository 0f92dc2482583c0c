package mail

import (
	"cmp"
	"context"
	"encoding/json"
	"strings"

	"github.com/soloist/soloist/internal/fault"
)

// Event is something that happened in the app.
type Event struct {
	ID       string   `json:"id" doc:"A second event with the same id is passed over."`
	Type     string   `json:"type" example:"update"`
	Wiki     string   `json:"wiki" example:"xwiki"`
	Page     string   `json:"page,omitempty" example:"Space.Nested.Page"`
	Title    string   `json:"title,omitempty"`
	Summary  string   `json:"summary,omitempty"`
	URL      string   `json:"url,omitempty" doc:"Only http and https become links."`
	Author   string   `json:"author,omitempty" doc:"A user id."`
	Date     string   `json:"date,omitempty" format:"date-time" doc:"Left out: now."`
	Audience Audience `json:"audience"`
	Targets  []string `json:"targets,omitempty" doc:"Users of the audience who get it without watching."`
}

// Audience is who may see an event: in JSON, "everyone" or a list of user ids.
type Audience struct {
	Everyone bool
	Users    []string
}

// MarshalJSON implements json.Marshaler.
func (a Audience) MarshalJSON() ([]byte, error) {
	if a.Everyone {
		return json.Marshal("everyone")
	}
	return json.Marshal(a.Users)
}

// UnmarshalJSON implements json.Unmarshaler.
func (a *Audience) UnmarshalJSON(text []byte) error {
	var word string
	*a = Audience{Everyone: json.Unmarshal(text, &word) == nil && strings.EqualFold(strings.TrimSpace(word), "everyone")}
	if !a.Everyone && json.Unmarshal(text, &a.Users) != nil {
		return fault.Fieldf("audience", `must be "everyone" or a list of user ids`)
	}
	return nil
}

// ParseEvents reads one event or an array, and refuses all if one is bad.
func ParseEvents(body []byte) ([]Event, error) { return decode(body, "event", (*Event).tidy) }

func (e *Event) tidy() error {
	err := cmp.Or(
		required("id", &e.ID, maxID), required("type", &e.Type, maxID), required("wiki", &e.Wiki, maxWiki),
		optional("page", &e.Page, maxPlace), optional("title", &e.Title, maxTitle), optional("summary", &e.Summary, maxSummary),
		optional("url", &e.URL, maxURL), optional("author", &e.Author, maxID), moment("date", &e.Date),
		identifiers("audience", e.Audience.Users), identifiers("targets", e.Targets),
	)
	if err == nil && !e.Audience.Everyone && len(e.Audience.Users) == 0 {
		return fault.Fieldf("audience", `is required: "everyone", or the ids of the users who may see the event`)
	}
	return err
}

// Intake is what became of the events of one request.
type Intake struct {
	Accepted int64 `json:"accepted"`
	Known    int64 `json:"known" doc:"Passed over, since their ids were seen before."`
}

// insertEvents stores the rows of given (event, number, received_at) for owner
// $1. It goes in order of id, so that two requests cannot deadlock.
const insertEvents = `
	INSERT INTO soloist.events (id, type, wiki, page, title, summary, url, author, date, everyone, audience, targets, owner, received_at)
	SELECT id, type, wiki, coalesce(CASE WHEN starts_with(page, wiki || ':') THEN substr(page, length(wiki) + 2) ELSE page END, ''),
	       coalesce(title, ''), coalesce(summary, ''), coalesce(url, ''), coalesce(author, ''), coalesce(date, received_at),
	       audience = '"everyone"', ARRAY(SELECT jsonb_array_elements_text(nullif(audience, '"everyone"'))), coalesce(targets, '{}'),
	       $1, received_at
	FROM given, jsonb_to_record(event) AS e(id text, type text, wiki text, page text, title text, summary text, url text,
	                                        author text, date timestamptz, audience jsonb, targets text[])
	ORDER BY id, number
	ON CONFLICT (id) DO NOTHING`

// AddEvents stores what ParseEvents returned, as this member's own.
func (s *Service) AddEvents(ctx context.Context, events []Event) (Intake, error) {
	defer s.ownWork.Send() // also after an error, which may hide a commit
	added, err := s.Pool.Exec(ctx, `
		WITH given AS (SELECT *, now() AS received_at FROM jsonb_array_elements($2) WITH ORDINALITY AS _(event, number))`+insertEvents,
		s.Member.ID(), events)
	if err == nil && added.RowsAffected() == 0 && len(events) > 0 {
		// An earlier request may have given up before a synchronous replica had its
		// events. Only a commit that wrote waits for the replica, and a row lock writes.
		_, err = s.Pool.Exec(ctx, "SELECT FROM soloist.events WHERE id = $1 FOR KEY SHARE", events[0].ID)
	}
	return Intake{Accepted: added.RowsAffected(), Known: int64(len(events)) - added.RowsAffected()}, err
}
