package mail

import (
	"cmp"
	"context"
	"net/url"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/soloist/soloist/internal/postgres"
)

const (
	// storiesAtOnce bounds the events that are read ahead of the connections.
	storiesAtOnce = 2 * maxEvents
	// shownSummary is how many characters of a summary a mail shows.
	shownSummary = 1000
)

// Letter is what the templates get. Every text in it is a single line.
type Letter struct {
	User   string
	Digest bool
	Count  int // of events
	Pages  []Page
}

// Page is the events of one page, oldest first. Its title and link are the latest.
type Page struct {
	Wiki, Name string
	Title      string // else the name, else the wiki
	URL        string // http or https, or empty
	Events     []Story
}

// Story is an event as a mail tells it.
type Story struct {
	Number                                        int64
	Type, Wiki, Page, Title, Summary, URL, Author string
	Date                                          time.Time // in the user's zone
}

// loadStories reads the events of the first mails, and of one at least.
func (s *Service) loadStories(ctx context.Context, mails []claimed) error {
	var numbers []int64
	for i, m := range mails {
		if i > 0 && len(numbers)+len(m.Events) > storiesAtOnce {
			mails = mails[:i]
			break
		}
		numbers = append(numbers, m.Events...)
	}
	stories, err := postgres.All[Story](ctx, s.Pool, `
		SELECT number, type, wiki, page, title, soloist.clip(summary, 4 * ($2 + 2)) AS summary, url, author, date
		FROM soloist.events WHERE number = ANY ($1)`, numbers, shownSummary)
	if err != nil {
		return err
	}
	byNumber := make(map[int64]Story, len(stories))
	for _, story := range stories {
		byNumber[story.Number] = story.harmless()
	}
	for i := range mails {
		mails[i].stories = make([]Story, len(mails[i].Events))
		for j, number := range mails[i].Events {
			mails[i].stories[j] = byNumber[number]
		}
	}
	return nil
}

// harmless keeps an app's text from forging lines or links, in any template.
func (s Story) harmless() Story {
	s.Summary = shorten(s.Summary, shownSummary)
	for _, text := range []*string{&s.Type, &s.Wiki, &s.Page, &s.Title, &s.Summary, &s.Author} {
		*text = oneLine(*text)
	}
	link, err := url.Parse(s.URL)
	if s.URL = ""; err == nil && (link.Scheme == "http" || link.Scheme == "https") && link.Host != "" {
		s.URL = strings.ReplaceAll(oneLine(link.String()), " ", "%20")
	}
	return s
}

func oneLine(text string) string {
	return strings.Join(strings.FieldsFunc(text, func(r rune) bool { return unicode.IsControl(r) || unicode.IsSpace(r) }), " ")
}

func shorten(text string, characters int) string {
	if runes := []rune(text); len(runes) > characters {
		return string(runes[:characters]) + "…"
	}
	return text
}

// letter groups a mail's events by page, in the order of each page's first.
func (m *claimed) letter() (Letter, error) {
	zone, err := location(m.TimeZone)
	if err != nil {
		return Letter{}, err
	}
	slices.SortFunc(m.stories, func(a, b Story) int { return cmp.Or(a.Date.Compare(b.Date), cmp.Compare(a.Number, b.Number)) })
	l := Letter{User: oneLine(m.User), Digest: m.Kind == Digest, Count: len(m.stories)}
	for _, story := range m.stories {
		story.Date = story.Date.In(zone)
		// Events without a page have only their titles to tell them apart.
		i := slices.IndexFunc(l.Pages, func(p Page) bool { return p.Wiki == story.Wiki && p.Name == story.Page && p.Name != "" })
		if i < 0 {
			i, l.Pages = len(l.Pages), append(l.Pages, Page{Wiki: story.Wiki, Name: story.Page, Title: cmp.Or(story.Page, story.Wiki)})
		}
		p := &l.Pages[i]
		p.Title, p.URL, p.Events = cmp.Or(story.Title, p.Title), cmp.Or(story.URL, p.URL), append(p.Events, story)
	}
	return l, nil
}
