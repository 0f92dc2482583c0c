package api

import "net/http"

func alive(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write([]byte("ok\n")) }

// Starting answers for a process that is still waiting for its database: it
// lives, and can do nothing else.
func Starting() http.Handler {
	routes := http.NewServeMux()
	routes.HandleFunc("GET /healthz", alive)
	routes.HandleFunc("/", func(w http.ResponseWriter, _ *http.Request) {
		writeProblem(w, http.StatusServiceUnavailable, "this member is waiting for the database; its log says why")
	})
	return routes
}
