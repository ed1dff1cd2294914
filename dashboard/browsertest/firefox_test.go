package browsertest

import (
	"bufio"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/gobwas/ws"
	"github.com/gobwas/ws/wsutil"
	"github.com/stretchr/testify/require"
)

// firefox is a driver that speaks WebDriver BiDi, which Firefox has built in.
type firefox struct {
	complain func(string)
	tab      string

	mu     sync.Mutex
	conn   net.Conn
	lastID int
}

type object = map[string]any

// offline keeps a new profile from calling home.
const offline = `user_pref("network.dns.disabled", true);
user_pref("network.captive-portal-service.enabled", false);
user_pref("network.connectivity-service.enabled", false);
user_pref("network.proxy.type", 0);
`

func inFirefox(t *testing.T, home string) *browser {
	profile := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(profile, "user.js"), []byte(offline), 0o600))
	process := exec.Command(cmp.Or(os.Getenv("FIREFOX"), "firefox-esr"), "--headless", "--no-remote", "--profile", profile, "--remote-debugging-port=0")
	process.Env = append(os.Environ(), "HOME="+profile)
	output, err := process.StderrPipe()
	require.NoError(t, err)
	require.NoError(t, process.Start(), "install Firefox, or name it in $FIREFOX")
	b := newTab(t, home)
	f := &firefox{complain: b.complain}
	kill := func() { _ = process.Process.Kill() }
	stuck := time.AfterFunc(2*patience, kill)
	t.Cleanup(func() {
		if stuck.Reset(patience); f.conn == nil || f.call("browser.close", object{}, nil) != nil {
			kill()
		}
		_ = process.Wait()
		stuck.Stop()
	})

	var address string
	for lines, found := bufio.NewScanner(output), false; !found; {
		require.True(t, lines.Scan(), "Firefox ended before it listened")
		_, address, found = strings.Cut(lines.Text(), "WebDriver BiDi listening on ")
	}
	stuck.Stop()
	go io.Copy(io.Discard, output) //nolint:errcheck // it ends with the process
	f.conn, _, _, err = ws.Dial(t.Context(), address+"/session")
	require.NoError(t, err)
	var tab struct{ Context string }
	require.NoError(t, f.call("session.new", object{"capabilities": object{}}, nil))
	require.NoError(t, f.call("session.subscribe", object{"events": []string{"log.entryAdded"}}, nil))
	require.NoError(t, f.call("browsingContext.create", object{"type": "tab"}, &tab))
	f.tab, b.driver = tab.Context, f
	require.NoError(t, f.resize(1280, 900))
	b.open("")
	return b
}

// call sends a command, and reads events until its answer comes.
func (f *firefox) call(method string, params object, result any) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.lastID++
	command, err := json.Marshal(object{"id": f.lastID, "method": method, "params": params})
	if err := errors.Join(err, f.conn.SetDeadline(time.Now().Add(patience)), wsutil.WriteClientText(f.conn, command)); err != nil {
		return err
	}
	for {
		var answer struct {
			ID             int
			Error, Message string
			Result         json.RawMessage
			Params         struct{ Text string }
		}
		data, err := wsutil.ReadServerText(f.conn)
		if err := cmp.Or(err, json.Unmarshal(data, &answer)); err != nil {
			return err
		}
		switch {
		case answer.ID == 0:
			f.complain(answer.Params.Text)
		case answer.ID != f.lastID:
		case answer.Error != "":
			return fmt.Errorf("%s: %s: %s", method, answer.Error, answer.Message)
		case result == nil:
			return nil
		default:
			return json.Unmarshal(answer.Result, result)
		}
	}
}

func (f *firefox) resize(width, height int) error {
	return f.call("browsingContext.setViewport", object{"context": f.tab, "viewport": object{"width": width, "height": height}}, nil)
}

func (f *firefox) navigate(url string) error {
	return f.call("browsingContext.navigate", object{"context": f.tab, "url": url, "wait": "complete"}, nil)
}

func (f *firefox) evaluate(expression string, result any) error {
	var answer struct {
		Result           struct{ Value string }
		ExceptionDetails struct{ Text string }
	}
	params := object{"expression": "JSON.stringify(" + expression + ")", "target": object{"context": f.tab}, "awaitPromise": false}
	if err := f.call("script.evaluate", params, &answer); err != nil {
		return err
	}
	if text := answer.ExceptionDetails.Text; text != "" {
		return errors.New(text)
	}
	return json.Unmarshal([]byte(answer.Result.Value), result)
}

func (f *firefox) perform(device string, actions ...object) error {
	err := f.call("input.performActions", object{"context": f.tab, "actions": []object{{"type": device, "id": device, "actions": actions}}}, nil)
	return cmp.Or(err, f.call("input.releaseActions", object{"context": f.tab}, nil)) // or the next click may count as a double one
}

func (f *firefox) click(at point) error {
	return f.perform("pointer",
		object{"type": "pointerMove", "x": int(at.X), "y": int(at.Y)}, object{"type": "pointerDown", "button": 0}, object{"type": "pointerUp", "button": 0})
}

func (f *firefox) press(keys string) error {
	var actions []object
	for _, key := range keys {
		actions = append(actions, object{"type": "keyDown", "value": string(key)}, object{"type": "keyUp", "value": string(key)})
	}
	return f.perform("key", actions...)
}

func TestTheMainPagesInFirefox(t *testing.T) {
	s := newShop(t)
	b := inFirefox(t, serve(t, s.handler()))
	b.see(".leads a", "2 dead letters waiting")
	b.click("nav a", "Queues")
	b.see("#live", "Live")
	s.publish("strays", "m")
	b.see("tr[data-key=strays] [data-title=Ready]", "1")

	b.click("tbody a", "dead/letters")
	b.see(".causes li", "card declined "+markup)
	b.click("summary", "order-2")
	b.confirm("details[open] .button", "Redrive")
	b.see(".notice", "Sent back 1 message.")
	require.Equal(t, "teapot", <-s.paid)

	b.click("nav a", "Trace")
	b.fill("exchange", "shop")
	b.fill("key", "order.paid")
	b.see(".box.lit", "payments")

	b.click("nav a", "Find")
	b.see("h1", "Find")
	b.fill("id", "order-1")
	b.click("button", "Find")
	b.see("details[open] pre", "mug")

	b.open("?page=publish&key=strays")
	b.fill("body", "1")
	b.click("button", "Publish")
	b.see(".notice", "Published to 1 queue: strays")

	require.NoError(t, b.driver.(*firefox).resize(320, 640))
	checkNarrowPages(b, s)
}
