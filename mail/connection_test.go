package mail

import (
	"net"
	"testing"

	"github.com/wneessen/go-mail/smtp"

	"github.com/soloist/soloist/internal/pgtest"
)

// scripted is a connection whose relay expects each write in the script, and gives the reply after it.
func scripted(t *testing.T, offer string, script ...string) *connection {
	ours, theirs := net.Pipe()
	done := make(chan struct{})
	t.Cleanup(func() { _ = ours.Close(); <-done })
	go func() {
		defer close(done)
		defer theirs.Close()
		_, _ = theirs.Write([]byte("220 hello\r\n"))
		script := append([]string{"EHLO localhost\r\n", "250-relay\r\n250 " + offer + "\r\n"}, script...)
		for got := make([]byte, 1024); ; script = script[2:] {
			n, _ := theirs.Read(got)
			if n == 0 && len(script) == 0 {
				return
			}
			if len(script) == 0 || string(got[:n]) != script[0] {
				t.Errorf("the relay got %q, and expected %q", got[:n], script)
				return
			}
			_, _ = theirs.Write([]byte(script[1]))
		}
	}()
	session, err := smtp.NewClient(ours, "relay")
	pgtest.Must(t, err)
	pgtest.Must(t, session.Hello("localhost"))
	return &connection{relay: &Relay{From: address(t, "w@b.c")}, session: session, socket: ours}
}

func TestCommandsShareARoundTripOnlyIfTheRelayOffersThat(t *testing.T) {
	t.Parallel()
	const (
		sender, recipient, data, dot, reset = "MAIL FROM:<w@b.c>\r\n", "RCPT TO:<a@b.c>\r\n", "DATA\r\n", "hi\r\n.\r\n", "RSET\r\n"
		ok, goOn, no                        = "250 ok\r\n", "354 go on\r\n", "550 no\r\n"
	)
	for name, c := range map[string]struct {
		offer, to string
		script    []string
		want      outcome
		kept      bool
	}{
		"one by one":            {"HELP", "a@b.c", []string{sender, ok, recipient, "251 forwarded\r\n", data, goOn, dot, ok}, accepted, true},
		"refused one by one":    {"HELP", "a@b.c", []string{sender, ok, recipient, no, reset, ok}, refused, true},
		"together":              {"PIPELINING", "a@b.c", []string{sender + recipient + data, ok + ok + goOn, dot, ok}, accepted, true},
		"refused together":      {"PIPELINING", "a@b.c", []string{sender + recipient + data, ok + no + no, reset, ok}, refused, true},
		"refused and asked for": {"PIPELINING", "a@b.c", []string{sender + recipient + data, ok + no + goOn}, refused, false},
		"a line break":          {"PIPELINING", "a@b.c (\r\nQUIT)", []string{reset, ok}, refused, true},
		"not ASCII": {"SMTPUTF8", "é@b.c", []string{
			"MAIL FROM:<w@b.c> BODY=8BITMIME SMTPUTF8\r\n", ok, "RCPT TO:<é@b.c>\r\n", ok, data, goOn, dot, ok,
		}, accepted, true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			link := scripted(t, c.offer, c.script...)
			got := link.send(t.Context(), t.Context(), c.to, []byte("hi"), func() error { return nil })
			if kept := link.session != nil; got.outcome != c.want || kept != c.kept {
				t.Errorf("it gave %+v, and kept the session: %t", got, kept)
			}
		})
	}
}
