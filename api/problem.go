package api

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/danielgtaylor/huma/v2"

	"github.com/soloist/soloist/internal/fault"
	"github.com/soloist/soloist/internal/postgres"
)

func newProblem(status int, detail string) *huma.ErrorModel {
	return &huma.ErrorModel{Status: status, Title: http.StatusText(status), Detail: detail}
}

func writeProblem(w http.ResponseWriter, status int, detail string) {
	w.Header().Set("Content-Type", "application/problem+json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(newProblem(status, detail)) // the caller may be gone
}

// problem gives an error its status. One that is not the caller's is logged,
// and its text stays out of the reply.
func (s *server) problem(operation string, err error) *huma.ErrorModel {
	switch {
	case errors.Is(err, fault.Invalid):
		problem := newProblem(http.StatusUnprocessableEntity, err.Error())
		fields, _ := errors.AsType[fault.Fields](err)
		for _, f := range fields {
			location := strings.TrimSuffix(fmt.Sprintf("body[%d].%s", f.Index, f.Name), ".")
			problem.Errors = append(problem.Errors, &huma.ErrorDetail{Location: location, Message: f.Error()})
		}
		return problem
	case errors.Is(err, fault.NotFound):
		return newProblem(http.StatusNotFound, err.Error())
	case errors.Is(err, fault.Conflict):
		return newProblem(http.StatusConflict, err.Error())
	case errors.Is(err, fault.Stale):
		return newProblem(http.StatusPreconditionFailed, err.Error())
	case postgres.Code(err) == notText:
		return newProblem(http.StatusUnprocessableEntity, "the request holds a NUL, or bytes that are not UTF-8 text")
	case postgres.Unavailable(err), errors.Is(err, context.Canceled):
		return newProblem(http.StatusServiceUnavailable, "the database does not answer; if this was a change, it may or may not have been saved")
	}
	s.Log.Error("a request failed", "operation", operation, "error", err)
	return newProblem(http.StatusInternalServerError, "the request failed; this member's log has the cause")
}

// notText is PostgreSQL's character_not_in_repertoire.
const notText = "22021"
