package integration

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"github.com/soloist/soloist/internal/pgtest"
)

// browser is one tab of a headless Chromium.
type browser struct {
	t   *testing.T
	ctx context.Context
}

func newBrowser(t *testing.T) browser {
	path, err := exec.LookPath("chromium")
	for _, name := range []string{"chromium-browser", "google-chrome"} {
		if err != nil {
			path, err = exec.LookPath(name)
		}
	}
	if err != nil {
		t.Skip("no chromium on PATH, so the admin page is not tested in a browser")
	}
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(path), chromedp.DisableGPU, chromedp.WindowSize(1280, 1600),
		chromedp.Flag("no-sandbox", os.Geteuid() == 0), chromedp.Env("TZ=Asia/Tokyo"),
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"))
	allocator, release := chromedp.NewExecAllocator(context.Background(), options...)
	t.Cleanup(release)
	ctx, closeTab := chromedp.NewContext(allocator)
	t.Cleanup(closeTab)
	pgtest.Must(t, chromedp.Do(ctx)) // the browser lives as long as the context of the first call
	return browser{t, ctx}
}

func (b browser) do(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.ctx, time.Minute)
	defer cancel()
	pgtest.Must(b.t, chromedp.Do(ctx, steps...))
}

// evaluate gives the zero value if the expression throws, or gets no reply.
func evaluate[T any](b browser, expression string) T {
	ctx, cancel := context.WithTimeout(b.ctx, 20*time.Second)
	defer cancel()
	value, _ := chromedp.Run(ctx, chromedp.Evaluate[T](expression))
	return value
}

func (b browser) open(url string) { b.t.Helper(); b.do(chromedp.Navigate(url)) }

// press types into whatever has the focus.
func (b browser) press(keys string) { b.t.Helper(); b.do(chromedp.KeyEvent(keys)) }

// script quotes its arguments for JavaScript, in which $ is querySelector.
func script(format string, texts ...string) string {
	quoted := make([]any, len(texts))
	for i, text := range texts {
		quoted[i] = strconv.Quote(text)
	}
	return "document.readyState === 'complete' && ($ => !!(" + fmt.Sprintf(format, quoted...) + "))(s => document.querySelector(s))"
}

// await waits until an expression is true. It may throw meanwhile, as during a navigation.
func (b browser) await(format string, texts ...string) {
	b.t.Helper()
	expression, held := script(format, texts...), false
	defer func() {
		if !held {
			b.t.Log(evaluate[string](b, "location.href + '\\n' + document.body.innerText"))
		}
	}()
	pgtest.Await(b.t, expression, func() bool {
		held = evaluate[bool](b, expression)
		return held
	})
}

// see waits until an element shows each text.
func (b browser) see(selector string, texts ...string) {
	b.t.Helper()
	for _, text := range texts {
		b.await("$(%s).checkVisibility() && $(%[1]s).textContent.includes(%s)", selector, text)
	}
}

// choose presses the visible button or link with that text, by keyboard: unlike
// a click, that does not miss when a refresh moves it.
func (b browser) choose(within, text string) {
	b.t.Helper()
	b.await(`(e => (e.focus(), e === document.activeElement))(
		[...$(%s).querySelectorAll("a, button")].find(e => e.checkVisibility() && e.textContent.trim() === %s))`, within, text)
	b.press("\r")
}

// confirm presses a button that asks first, and agrees.
func (b browser) confirm(within, text string) {
	b.t.Helper()
	b.choose(within, text)
	b.choose("#confirm", text)
}

// fill pastes into a field, replacing what it holds.
func (b browser) fill(name, text string) {
	b.t.Helper()
	b.await(`(e => (e.focus(), e.select(), document.execCommand("insertText", false, %s)))($(%s))`, text, "[name="+name+"]:not([type=hidden])")
}

// search types into the field that / leads to.
func (b browser) search(text string) {
	b.t.Helper()
	b.press("/")
	// chromedp sends the character also when the key's default was prevented.
	b.await("document.activeElement.matches('[data-search]') && (document.activeElement.select(), true)")
	b.press(text)
}

func (b browser) signIn(m *member, token string) {
	b.t.Helper()
	b.open("about:blank")
	// The page moves on by itself, so Navigate might wait for a load that never ends.
	b.await("location.href = %s", m.URL+"/sign-in#token="+token)
	b.see("#members", m.id)
}
