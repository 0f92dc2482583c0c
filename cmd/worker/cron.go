package main

import (
	"cmp"
	"errors"
	"strings"
	"time"

	"github.com/soloist/soloist/api"
	"github.com/soloist/soloist/pages"
	"github.com/soloist/soloist/pages/cron"
)

const maxFireTimes = 100_000

type cronCommand struct {
	Expression []string  `arg:"" sep:"none" help:"In Quartz's syntax, in quotes: \"0 30 2 * * ?\"."`
	TimeZone   string    `default:"UTC" help:"Such as Europe/Paris."`
	After      time.Time `placeholder:"TIME" help:"In RFC 3339. Left out: now."`
	Count      int       `default:"5" help:"How many to show."`
	outputFlags
}

func (c *cronCommand) Run() error {
	if c.Count < 1 || c.Count > maxFireTimes {
		return errors.New("--count must be from 1 to 100000")
	}
	schedule, err := cron.Parse(strings.Join(c.Expression, " "), c.TimeZone)
	if err != nil {
		return err
	}
	times := api.FireTimes{Next: pages.Upcoming(schedule, cmp.Or(c.After, time.Now()), c.Count)}
	return show(c.outputFlags, times, nil, func(t *table) {
		for _, tick := range times.Next {
			t.line("%s", tick.In(schedule.Location()).Format(time.RFC3339+"  Monday"))
		}
		if len(times.Next) == 0 {
			t.line("It never fires again.")
		}
	})
}
