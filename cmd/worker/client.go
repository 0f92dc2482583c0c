package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/user"
	"strings"
	"time"

	"github.com/soloist/soloist/api"
	"github.com/soloist/soloist/internal/loop"
	"github.com/soloist/soloist/internal/paging"
)

// A wait outlasts this much of a member's or the database's absence.
const waitThroughOutage = time.Minute

// clientFlags are those of every command that talks to a member.
type clientFlags struct {
	URL   string `default:"http://127.0.0.1:7480" help:"Any member."`
	Token string `required:"" help:"The member's --token, or its --read-token."`
	outputFlags
}

func (f *clientFlags) client() *api.Client {
	actor, _ := os.Hostname()
	if me, err := user.Current(); err == nil {
		actor = me.Username + "@" + actor
	}
	url := strings.TrimSpace(f.URL)
	if !strings.Contains(url, "://") {
		url = "http://" + url
	}
	return &api.Client{URL: url, Token: strings.TrimSpace(f.Token), Actor: actor}
}

// limitFlags are those of a list that only grows.
type limitFlags struct {
	Limit int `default:"50" help:"How many to show; 0 for all."`
}

// collect follows a list's cursors up to limit items, or to its end given 0.
func collect[T any](limit int, fetch func(paging.Request) (paging.List[T], error)) (paging.List[T], error) {
	all := paging.List[T]{Items: []T{}, Next: new("")}
	for all.Next != nil && (limit <= 0 || len(all.Items) < limit) {
		request := paging.Request{Cursor: *all.Next, Limit: paging.MaxLimit}
		if limit > 0 {
			request.Limit = min(limit-len(all.Items), paging.MaxLimit)
		}
		stretch, err := fetch(request)
		if err != nil {
			return all, err
		}
		all.Items, all.Next = append(all.Items, stretch.Items...), stretch.Next
	}
	return all, nil
}

// await polls, quickly at first, until done.
func await(ctx context.Context, what string, poll func() (done bool, err error)) error {
	answered := time.Now()
	for polls := 1; ; polls++ {
		done, err := poll()
		problem, refused := errors.AsType[*api.Problem](err)
		switch {
		case err == nil && done:
			return nil
		case err == nil:
			answered = time.Now()
		case refused && problem.Status < http.StatusInternalServerError, time.Since(answered) > waitThroughOutage:
			return fmt.Errorf("cannot follow %s: %w", what, err)
		}
		if !loop.Sleep(ctx, loop.Backoff(polls, 2*time.Millisecond, 200*time.Millisecond), nil) {
			return fmt.Errorf("stopped waiting; %s goes on", what)
		}
	}
}
