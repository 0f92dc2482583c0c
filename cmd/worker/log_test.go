package main

import (
	"errors"
	"io"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/soloist/soloist/internal/pgtest"
)

func TestAnOutageLogsALineASecondAndHidesNothingElse(t *testing.T) {
	var out strings.Builder
	log, began := newLog(&out, "text", slog.LevelInfo), time.Now()
	for tenth := range 30 {
		for message, err := range map[string]error{
			"cannot reach it; trying again": io.ErrUnexpectedEOF, "cannot parse it; trying again": errors.New("bad"), "a task failed": io.ErrUnexpectedEOF,
		} {
			record := slog.NewRecord(began.Add(time.Duration(tenth)*100*time.Millisecond), slog.LevelWarn, message, 0)
			record.Add("error", err)
			pgtest.Must(t, log.With("term", tenth).Handler().Handle(t.Context(), record))
		}
	}
	for text, want := range map[string]int{"reach": 3, "parse": 30, "task": 30} {
		if got := strings.Count(out.String(), text); got != want {
			t.Errorf("%d lines say %q, not %d", got, text, want)
		}
	}
}
