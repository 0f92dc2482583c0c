package admin

import (
	"testing"
	"time"

	"github.com/soloist/soloist/jobs"
)

func TestTheMedianIsOfRunsThatStartedAndEnded(t *testing.T) {
	mark := func(state jobs.State, took time.Duration) jobs.Mark {
		return jobs.Mark{RunBrief: jobs.RunBrief{State: state}, Took: took}
	}
	chart := chartDurations([]jobs.Mark{
		mark(jobs.Failed, 4*time.Second), mark(jobs.Succeeded, 2*time.Second), mark(jobs.Running, time.Hour), mark(jobs.Skipped, 0),
	})
	if chart.Median != 3*time.Second || chart.Longest != time.Hour {
		t.Errorf("the median is %s and the longest %s", chart.Median, chart.Longest)
	}
}
