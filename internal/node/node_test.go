package node

import (
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
	"github.com/warren/warren/disk"
	"github.com/warren/warren/internal/defs"
)

type noClients struct{}

func (noClients) Disconnect(string, func(Client) bool) {}
func (noClients) Release(*Host)                        {}

var (
	loopback = &net.TCPAddr{IP: net.IPv6loopback}
	ada      = Account{"ada", "s3cret"}
)

func openBroker(path string) (*warren.Broker, error) {
	quiet := warren.WithLogger(slog.New(slog.DiscardHandler))
	if path == "" {
		return warren.New(quiet), nil
	}
	return disk.Open(path, quiet)
}

// run starts a node, has it used, and stops it. It returns the error of the start.
func run(t *testing.T, c Config, use func(*Node)) (err error) {
	c.Open = openBroker
	if c.Broker == nil {
		c.Broker, err = openBroker(c.Path)
		require.NoError(t, err)
	}
	defer func() { require.NoError(t, c.Broker.Close()) }()
	n, err := New(c, noClients{})
	if err == nil {
		use(n)
		require.NoError(t, n.Close())
	}
	return err
}

func stored(t *testing.T) Config {
	return Config{Path: filepath.Join(t.TempDir(), "data"), VirtualHost: "/", Account: Guest}
}

func document(t *testing.T, text string) *defs.Document {
	doc, err := defs.Read(strings.NewReader(text))
	require.NoError(t, err)
	return doc
}

func change(t *testing.T, n *Node, definitions string) {
	require.NoError(t, n.Change(func(d *Draft) error { return d.Import(document(t, definitions), "", "") }))
}

func filesOf(t *testing.T, c Config) []string {
	files, err := filepath.Glob(c.Path + "*")
	require.NoError(t, err)
	return files
}

func hostNames(n *Node) (names []string) {
	for _, h := range n.State().Hosts() {
		names = append(names, h.Name)
	}
	return names
}

// The file in testdata must open in every later release.
func TestVersion1OpensWhole(t *testing.T) {
	c := stored(t)
	text, err := os.ReadFile("testdata/version1.json")
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(FileOf(c.Path), text, 0o600))
	require.NoError(t, os.WriteFile(c.Path+"-vhost-abc", nil, 0o600))

	require.NoError(t, run(t, c, func(n *Node) {
		assert.True(t, n.LogIn(Account{"ada", "test12"}, nil))
		grant := n.State().Grant(Login{Name: "ada"}, "shop")
		assert.Equal(t, []bool{true, false, true, false}, []bool{
			grant.Allows(Write, "orders"), grant.Allows(Configure, "orders"), grant.AllowsKey(Write, "events", "ada.x"), grant.AllowsKey(Write, "events", "x"),
		})
		assert.True(t, n.State().Host("shop").Policies().DefaultQuorum())
	}))

	rewritten, err := os.ReadFile(FileOf(c.Path))
	require.NoError(t, err)
	assert.JSONEq(t, string(text), string(rewritten))
}

func TestVirtualHostsAndTheirMessagesSurviveARestart(t *testing.T) {
	c := stored(t)
	require.NoError(t, run(t, c, func(*Node) {}))
	assert.Equal(t, []string{c.Path}, filesOf(t, c), "there is nothing to keep yet")

	require.NoError(t, run(t, c, func(n *Node) {
		change(t, n, `{"queues": [{"vhost": "../shop", "name": "q"}], "policies": [{"vhost": "../shop", "name": "p", "pattern": "", "definition": {"max-length": 7}}]}`)
		require.NoError(t, warren.Publish(t.Context(), n.State().Host("../shop").Broker, "", "q", "kept"))
	}))
	if info, err := os.Stat(FileOf(c.Path)); assert.NoError(t, err) && runtime.GOOS != "windows" {
		assert.Equal(t, os.FileMode(0o600), info.Mode())
	}

	require.NoError(t, run(t, c, func(n *Node) {
		b := n.State().Host("../shop").Broker
		assert.Equal(t, 1, b.Stats().Queues["q"].Ready)
		require.NoError(t, b.Declare(t.Context(), warren.Queue{Name: "later"}))
		assert.Equal(t, 7, b.Topology()[0].(warren.Queue).MaxLength)
		require.NoError(t, n.Change(func(d *Draft) error {
			d.DeleteHost("../shop")
			return nil
		}))
	}))
	assert.Equal(t, []string{c.Path, FileOf(c.Path)}, filesOf(t, c))
}

func TestTheMainVirtualHostTakesTheNameItIsGiven(t *testing.T) {
	c := stored(t)
	require.NoError(t, run(t, c, func(n *Node) {
		change(t, n, `{"vhosts": [{"name": "other"}], "queues": [{"vhost": "/", "name": "q"}]}`)
	}))
	for _, name := range []string{"shop", "other"} {
		c.VirtualHost = name
		require.NoError(t, run(t, c, func(n *Node) {
			assert.Equal(t, []string{"other", "shop"}, hostNames(n))
			assert.Contains(t, n.State().Host("shop").Broker.Stats().Queues, "q")
			assert.True(t, n.State().Grant(Login{Name: "guest"}, "shop").Admits())
		}))
	}
}

func TestTheAccountIsAppliedOnlyWhenItChanges(t *testing.T) {
	c := stored(t)
	admits := func(want map[Account]bool, then string) {
		t.Helper()
		require.NoError(t, run(t, c, func(n *Node) {
			for a, admitted := range want {
				assert.Equal(t, admitted, n.LogIn(a, loopback), a)
			}
			change(t, n, `{"users": [`+then+`]}`)
		}))
	}
	admits(map[Account]bool{Guest: true}, "")
	c.Account = ada
	admits(map[Account]bool{Guest: false, ada: true}, `{"name": "ada", "password": "changed"}`)
	admits(map[Account]bool{ada: false, {"ada", "changed"}: true}, "")
	c.Account.Password = "rotated"
	admits(map[Account]bool{{"ada", "changed"}: false, c.Account: true}, "")

	c.Account = Guest
	require.NoError(t, run(t, c, func(n *Node) {
		require.NoError(t, n.Change(func(d *Draft) error {
			d.DeleteUser("guest")
			return nil
		}))
	}))
	admits(map[Account]bool{Guest: false}, "")
}

func TestDefinitionsAtTheStartReplaceTheirOwnPolicies(t *testing.T) {
	c := stored(t)
	file := func(policy string) string {
		return fmt.Sprintf(`{"users": [{"name": "guest", "password": "other"}], "policies": [{"name": %q, "pattern": "", "definition": {"max-length": 1}}]}`, policy)
	}
	c.Definitions = document(t, file("old"))
	require.NoError(t, run(t, c, func(n *Node) {
		assert.True(t, n.LogIn(Guest, loopback), "the file does not replace the account")
		change(t, n, file("added"))
	}))
	c.Definitions = document(t, file("new"))
	require.NoError(t, run(t, c, func(n *Node) {
		list := n.State().Main().Policies().List()
		require.Len(t, list, 2)
		assert.Equal(t, []string{"added", "new"}, []string{list[0].Name, list[1].Name})
	}))
}

func TestAChangeThatCannotBeStoredIsNotMade(t *testing.T) {
	c := stored(t)
	require.NoError(t, run(t, c, func(n *Node) {
		require.NoError(t, os.MkdirAll(filepath.Join(FileOf(c.Path)+".new", "in the way"), 0o700))
		err := n.Change(func(d *Draft) error {
			return d.Import(document(t, `{"queues": [{"vhost": "/", "name": "q"}, {"vhost": "v", "name": "q"}]}`), "", "")
		})
		assert.ErrorContains(t, err, "storing")
		assert.Equal(t, []string{"/"}, hostNames(n))
		assert.Empty(t, n.Broker.Topology())
	}))
	assert.Equal(t, []string{c.Path, FileOf(c.Path) + ".new"}, filesOf(t, c))
}

func TestABadFileStopsTheStartAndIsLeftAlone(t *testing.T) {
	for text, want := range map[string]string{
		``:                                    "damaged",
		`{"warren_node": 1, "users": [{"na`:   "damaged",
		`{"users": []}`:                       "not warren's",
		`{"warren_node": 1, "users": [null]}`: "damaged",
		`{"warren_node": 2, "users": {}}`:     "upgrade warren",
		`{"warren_node": 1, "vhosts": [{"name": "v", "id": "/../x"}]}`: "its id",
		`{"warren_node": 1, "vhosts": [{"name": "v", "id": "gone"}]}`:  "restore it",

		// Slips of the hand, each of which would lose something without a word.
		`{"warren_node": 1, "deleted_ids": ["/../x"]}`:                "deleted_ids",
		`{"warren_node": 1, "vhosts": []}`:                            "main virtual host",
		`{"warren_node": 1, "vhosts": [{"id": ""}]}`:                  "its name",
		`{"warren_node": 1, "vhosts": [{"name": "/"}], "user": []}`:   `unknown field "user"`,
		`{"warren_node": 1, "vhosts": [{"name": "/"}]}, "users": []}`: "line 1",
		"{\"warren_node\": 1,\n\"users\": [{\"name\": \"ada\"},\n]}":  "line 3",
	} {
		c := stored(t)
		require.NoError(t, os.WriteFile(FileOf(c.Path), []byte(text), 0o600))
		assert.ErrorContains(t, run(t, c, func(*Node) {}), want)
		after, err := os.ReadFile(FileOf(c.Path))
		require.NoError(t, err)
		assert.Equal(t, text, string(after))
	}
}

func TestUsersAndVirtualHostsAreLimited(t *testing.T) {
	require.NoError(t, run(t, Config{VirtualHost: "/", Account: Guest}, func(n *Node) {
		for _, put := range []func(*Draft, string) error{
			func(d *Draft, name string) error { return d.PutUser(UserSettings{User: User{Name: name}}) },
			func(d *Draft, name string) error { return d.PutHost(name, HostSettings{}, "") },
		} {
			tried := 0
			err := n.Change(func(d *Draft) (err error) {
				for ; err == nil; tried++ {
					err = put(d, fmt.Sprint(tried))
				}
				return err
			})
			assert.ErrorContains(t, err, "the limit of 10000 is reached")
			assert.Equal(t, 10_000, tried)
		}
		assert.Len(t, n.State().Users(), 1)
	}))
}

// logged has the next run of c write its log to the result.
func logged(t *testing.T, c Config) (Config, *strings.Builder) {
	log := new(strings.Builder)
	var err error
	c.Broker, err = disk.Open(c.Path, warren.WithLogger(slog.New(slog.NewTextHandler(log, nil))))
	require.NoError(t, err)
	return c, log
}

func TestANodeStartsThoughItsFileCannotBeWritten(t *testing.T) {
	c := stored(t)
	c.Definitions = document(t, `{"queues": [{"vhost": "shop", "name": "q"}]}`)
	require.NoError(t, run(t, c, func(*Node) {}))
	require.NoError(t, os.MkdirAll(filepath.Join(FileOf(c.Path)+".new", "in the way"), 0o700))

	full, log := logged(t, c)
	require.NoError(t, run(t, full, func(n *Node) { assert.Equal(t, []string{"/", "shop"}, hostNames(n)) }))
	assert.Contains(t, log.String(), "storing virtual hosts and users")

	c.Definitions = document(t, `{"queues": [{"vhost": "new", "name": "q"}]}`)
	assert.ErrorContains(t, run(t, c, func(*Node) {}), "storing", "the next start would not find the new one's messages")
}

func TestAVirtualHostKeepsItsMessagesWhenTheDefinitionsGainAnother(t *testing.T) {
	c := stored(t)
	c.VirtualHost, c.Alias, c.Definitions = "shop", "/", document(t, `{"queues": [{"vhost": "shop", "name": "q"}]}`)
	require.NoError(t, run(t, c, func(n *Node) { require.NoError(t, warren.Publish(t.Context(), n.Broker, "", "q", "kept")) }))

	c.VirtualHost, c.Alias, c.Definitions = "/", "", document(t, `{"queues": [{"vhost": "shop", "name": "q"}, {"vhost": "mail", "name": "q"}]}`)
	require.NoError(t, run(t, c, func(n *Node) {
		assert.Equal(t, []string{"mail", "shop"}, hostNames(n))
		assert.Equal(t, 1, n.State().Host("shop").Broker.Stats().Queues["q"].Ready)
		assert.Equal(t, "/", n.Alias, "its clients may know it by that name")
	}))
}

func TestADeletedVirtualHostIsEmptyWhenItIsMadeAgain(t *testing.T) {
	c := stored(t)
	require.NoError(t, run(t, c, func(n *Node) {
		change(t, n, `{"queues": [{"vhost": "/", "name": "q"}, {"vhost": "shop", "name": "q"}]}`)
		require.NoError(t, n.Change(func(d *Draft) error {
			d.DeleteHost("/")
			d.DeleteHost("shop")
			return nil
		}))
	}))
	require.NoError(t, run(t, c, func(n *Node) {
		assert.Empty(t, hostNames(n))
		change(t, n, `{"vhosts": [{"name": "/"}, {"name": "shop"}]}`)
	}))
	require.NoError(t, run(t, c, func(n *Node) {
		assert.Empty(t, n.State().Main().Broker.Topology())
		assert.Empty(t, n.State().Host("shop").Broker.Topology())
	}))
}

func TestAFileOfNoVirtualHostIsLoggedAndKept(t *testing.T) {
	c := stored(t)
	var path string
	require.NoError(t, run(t, c, func(n *Node) {
		change(t, n, `{"vhosts": [{"name": "shop"}]}`)
		path = n.pathOf(n.State().Host("shop"))
	}))
	whole, log := logged(t, c)
	require.NoError(t, run(t, whole, func(*Node) {}))
	assert.NotContains(t, log.String(), filepath.Base(path))

	require.NoError(t, os.Remove(FileOf(c.Path)))
	lacking, log := logged(t, c)
	require.NoError(t, run(t, lacking, func(*Node) {}))
	assert.Contains(t, log.String(), filepath.Base(path))
	assert.FileExists(t, path)
}

func TestAnImportDoesNotOpenGuestGuestBeyondLoopback(t *testing.T) {
	c := Config{VirtualHost: "/", Account: Account{"guest", "s3cret"}, RemoteGuest: true}
	require.NoError(t, run(t, c, func(n *Node) {
		assert.True(t, n.LogIn(c.Account, nil))
		change(t, n, `{"users": [{"name": "guest", "password": "guest"}]}`)
		assert.False(t, n.LogIn(Guest, nil))
		assert.True(t, n.LogIn(Guest, loopback))
	}))
}

// Most exports have guest/guest, and behind a proxy every client is on loopback.
func TestDefinitionsDoNotBringBackGuestGuestBesideAnotherAccount(t *testing.T) {
	for password, admitted := range map[string]bool{"guest": false, "s3cret": true} {
		c := Config{VirtualHost: "/", Account: ada, Definitions: document(t, `{
			"users": [{"name": "guest", "password": "`+password+`", "tags": "administrator"}],
			"permissions": [{"user": "guest", "vhost": "/", "configure": ".*", "write": ".*", "read": ".*"}]}`)}
		require.NoError(t, run(t, c, func(n *Node) { assert.Equal(t, admitted, n.LogIn(Account{"guest", password}, loopback)) }))
	}
}

func TestAVirtualHostThatCannotBeOpenedLeavesNoFile(t *testing.T) {
	c, full := stored(t), errors.New("no space left")
	require.NoError(t, run(t, c, func(n *Node) {
		n.Open = func(path string) (*warren.Broker, error) {
			return nil, errors.Join(full, os.WriteFile(path, nil, 0o600))
		}
		assert.ErrorIs(t, n.Change(func(d *Draft) error { return d.PutHost("shop", HostSettings{}, "") }), full)
	}))
	assert.Equal(t, []string{c.Path}, filesOf(t, c))
}

// onRelease acts when a deletion is stored, and the virtual host's files are still there.
type onRelease struct {
	noClients
	act func()
}

func (o onRelease) Release(*Host) { o.act() }

func TestTheStartFinishesADeletionThatACrashCutShort(t *testing.T) {
	c, crashed := stored(t), stored(t)
	require.NoError(t, run(t, c, func(n *Node) {
		change(t, n, `{"queues": [{"vhost": "shop", "name": "q"}]}`)
		n.clients = onRelease{act: func() {
			require.NoError(t, os.CopyFS(filepath.Dir(crashed.Path), os.DirFS(filepath.Dir(c.Path))))
		}}
		require.NoError(t, n.Change(func(d *Draft) error {
			d.DeleteHost("shop")
			return nil
		}))
	}))
	require.NoError(t, run(t, crashed, func(n *Node) { assert.Equal(t, []string{"/"}, hostNames(n)) }))
	assert.Equal(t, []string{crashed.Path, FileOf(crashed.Path)}, filesOf(t, crashed))
}
