package inbox

import (
	"html/template"
	"net/http"
	"slices"
)

var page = template.Must(template.New("").Parse(`<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width">
<title>Inbox</title>
<body style="font-family: sans-serif; max-width: 50em; margin: 2em auto; padding: 0 1em">
<h1>Inbox</h1>
<p>Newest first. Reload for more.</p>
{{range .}}<hr>
<h2>{{.Subject}}</h2>
<p>To {{.To}}, {{.Header.Get "Date"}}<br><small>{{.Header.Get "Message-ID"}}</small></p>
<pre style="white-space: pre-wrap">{{.Text}}</pre>
{{with .HTML}}<details><summary>As HTML</summary><iframe title="HTML part" sandbox srcdoc="{{.}}" style="width: 100%; height: 20em"></iframe></details>{{end}}
{{else}}<p>No mail has come yet.</p>
{{end}}`))

// ServeHTTP shows the mails on one page.
func (in *Inbox) ServeHTTP(w http.ResponseWriter, _ *http.Request) {
	messages, err := in.Messages()
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	slices.Reverse(messages)
	_ = page.Execute(w, messages) // the reader may be gone
}
