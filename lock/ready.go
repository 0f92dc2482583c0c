package lock

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"sync"
	"time"

	"github.com/soloist/soloist/internal/loop"
	"github.com/soloist/soloist/internal/postgres"
)

const (
	probeTimeout = 3 * time.Second
	// failuresToResign keeps one slow answer from moving the role.
	failuresToResign = 2
)

// AppProbe returns a Config.Ready that passes while ready answers 2xx or,
// without ready, while app's port accepts connections. With neither it is nil.
func AppProbe(app, ready *url.URL) func(context.Context) error {
	switch {
	case ready != nil:
		transport := &http.Transport{DisableKeepAlives: true}
		return func(ctx context.Context) error {
			request, err := http.NewRequestWithContext(ctx, http.MethodGet, ready.String(), nil)
			if err != nil {
				return err
			}
			if password, ok := ready.User.Password(); ok {
				request.SetBasicAuth(ready.User.Username(), password)
			}
			reply, err := transport.RoundTrip(request)
			if err != nil {
				return err
			}
			if reply.StatusCode/100 != 2 {
				err = fmt.Errorf("%s answers %s", ready.Path, reply.Status)
			}
			return cmp.Or(err, reply.Body.Close())
		}
	case app != nil:
		address := net.JoinHostPort(app.Hostname(), cmp.Or(app.Port(), app.Scheme))
		return func(ctx context.Context) error {
			conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
			if err != nil {
				return err
			}
			return conn.Close()
		}
	}
	return nil
}

// standWhileReady campaigns during each stretch in which Config.Ready passes.
func (m *Member) standWhileReady(ctx context.Context, begin Duty) {
	if m.config.Ready == nil {
		m.campaign(ctx, begin)
		return
	}
	for ctx.Err() == nil {
		if err := m.probe(ctx); err != nil {
			m.setUnready(err.Error())
			loop.Sleep(ctx, m.beat()/2, nil)
			continue
		}
		m.setUnready("")
		ready, stop := context.WithCancelCause(ctx)
		var campaign sync.WaitGroup
		campaign.Go(func() { m.campaign(ready, begin) })
		if err := m.awaitUnready(ctx); err != nil {
			m.config.Log.Warn("not standing for singleton", "reason", err)
			m.setUnready(err.Error())
			stop(err)
		}
		campaign.Wait()
		stop(nil)
	}
}

// awaitUnready returns nil when ctx ends first.
func (m *Member) awaitUnready(ctx context.Context) error {
	for failures, wait := 0, m.beat(); loop.Sleep(ctx, wait, nil); {
		err := m.probe(ctx)
		if err == nil || ctx.Err() != nil {
			failures, wait = 0, m.beat()
			continue
		}
		if failures++; failures == failuresToResign {
			return err
		}
		wait = m.beat() / 4
	}
	return nil
}

func (m *Member) probe(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	if err := m.config.Ready(ctx); err != nil {
		return fmt.Errorf("its app is not ready: %s", postgres.Text(err.Error()))
	}
	return nil
}
