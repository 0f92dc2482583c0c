package api

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"reflect"
	"strings"
)

const maxProblemBytes = 1 << 20

// Client calls any member. Its methods stand beside the routes that they call.
type Client struct {
	URL   string // such as http://127.0.0.1:7480
	Token string
	Actor string       // who is calling, for the history; optional
	HTTP  *http.Client // optional
}

// Problem is an error reply.
type Problem struct {
	Status int    `json:"status"`
	Detail string `json:"detail"`
	Errors []struct {
		Location string `json:"location"` // such as body[3].cron
		Message  string `json:"message"`
	} `json:"errors"`
}

func (p *Problem) Error() string {
	text := p.Detail
	for _, e := range p.Errors {
		if !strings.Contains(text, e.Message) {
			text += fmt.Sprintf("; %s: %s", e.Location, e.Message)
		}
	}
	return text
}

type request struct {
	method, path string // GET if no method
	query        url.Values
	header       http.Header
	body         any // sent as JSON
}

// defaultHTTP follows no redirect, which would turn a POST into a GET.
var defaultHTTP = &http.Client{
	Timeout:       bulkTimeout,
	CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
}

func call[T any](ctx context.Context, c *Client, r request) (result T, err error) {
	var body bytes.Buffer
	if r.body != nil {
		encoder := json.NewEncoder(&body)
		encoder.SetEscapeHTML(false)
		if err := encoder.Encode(r.body); err != nil {
			return result, err
		}
	}
	sent, err := http.NewRequestWithContext(ctx, r.method, strings.TrimSuffix(c.URL, "/")+prefix+r.path, &body)
	if err != nil {
		return result, err
	}
	sent.URL.RawQuery = r.query.Encode()
	for name := range r.header {
		if value := r.header.Get(name); value != "" {
			sent.Header.Set(name, value)
		}
	}
	sent.Header.Set("Authorization", "Bearer "+c.Token)
	sent.Header.Set("Content-Type", "application/json")
	sent.Header.Set(actorHeader, url.PathEscape(c.Actor))
	reply, err := cmp.Or(c.HTTP, defaultHTTP).Do(sent)
	if err != nil {
		return result, fmt.Errorf("no answer from %s: %w; check the URL, and that worker serve runs there", sent.URL.Host, errors.Unwrap(err))
	}
	defer reply.Body.Close()
	switch {
	case reply.StatusCode/100 != 2:
		problem := &Problem{Status: reply.StatusCode, Detail: sent.URL.Host + " answers " + reply.Status}
		_ = json.NewDecoder(io.LimitReader(reply.Body, maxProblemBytes)).Decode(problem) // a proxy's reply is no problem document
		return result, problem
	case reply.StatusCode == http.StatusNoContent:
		return result, nil
	}
	if err := json.NewDecoder(reply.Body).Decode(&result); err != nil {
		return result, fmt.Errorf("%s does not answer as a worker does: %w; check the URL", sent.URL.Host, err)
	}
	return result, nil
}

// queryOf writes the fields that a route reads by their query tags.
func queryOf[T any](parameters T) url.Values {
	query, value := url.Values{}, reflect.ValueOf(parameters)
	for _, field := range reflect.VisibleFields(value.Type()) {
		if name, set := field.Tag.Get("query"), value.FieldByIndex(field.Index); name != "" && !set.IsZero() {
			query.Set(name, fmt.Sprint(set))
		}
	}
	return query
}
