package node

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/warren/warren/internal/defs"
)

// fileVersion rises with any change that an older build would misread. docs/server.md
// describes the file.
const fileVersion = 1

type file struct {
	Version          int                `json:"warren_node"`
	Account          *User              `json:"account,omitempty"`
	Hosts            []storedHost       `json:"vhosts"`
	MainDeleted      bool               `json:"main_deleted,omitempty"`
	DeletedIDs       []string           `json:"deleted_ids,omitempty"` // whose files a crash may have left
	Users            []*User            `json:"users"`
	Permissions      []*Permission      `json:"permissions"`
	TopicPermissions []*TopicPermission `json:"topic_permissions"`
	Globals          []Global           `json:"global_parameters"`
}

type storedHost struct {
	Name string `json:"name"`
	ID   string `json:"id"`
	HostSettings
	Limits Limits `json:"limits"`
	// Policies are nil if the node never set any. The broker's file may then hold the
	// effects of policies that were loaded before there was a node, and those stay.
	Policies []defs.Policy `json:"policies"`
}

// FileOf returns where a node with this Config.Path keeps its state.
func FileOf(path string) string { return path + "-node.json" }

func (n *Node) pathOf(h *Host) string {
	if n.Path == "" {
		return ""
	}
	return n.Path + hostInfix + h.id
}

const hostInfix = "-vhost-"

// warnOfStrayFiles deletes none: a crash may have left one, but so may a node's file
// that is lost or older.
func (n *Node) warnOfStrayFiles() {
	if n.Path == "" {
		return
	}
	known := make(map[string]bool)
	for _, h := range n.State().hosts {
		known[h.id] = true
	}
	dir, main := filepath.Split(n.Path)
	entries, _ := os.ReadDir(cmp.Or(dir, ".")) // a server needs no right to list it
	for _, e := range entries {
		if id, ok := strings.CutPrefix(e.Name(), main+hostInfix); ok && isID(id) && !known[id] {
			n.Log.Warn("warren: a file belongs to no virtual host; delete it, or restore the list that has it", "file", dir+e.Name(), "list", FileOf(n.Path))
		}
	}
}

func (n *Node) save(s *State, deletedIDs []string) error {
	f := file{fileVersion, s.seed, []storedHost{}, s.Main() == nil, deletedIDs, s.Users(), s.Permissions(), s.TopicPermissions(), s.Globals()}
	for _, h := range s.Hosts() {
		stored := storedHost{Name: h.Name, ID: h.id, HostSettings: HostSettings{Description: h.Description, Tags: h.Tags}, Limits: h.Limits}
		if h.policies != nil {
			stored.Policies, stored.DefaultQueueType = h.policies.List(), h.policies.DefaultType()
		}
		f.Hosts = append(f.Hosts, stored)
	}
	text, err := json.MarshalIndent(f, "", "  ")
	if err == nil {
		err = replaceFile(FileOf(n.Path), text)
	}
	if err != nil {
		return fmt.Errorf("storing virtual hosts and users: %w", err)
	}
	return nil
}

// errUnsynced says that the file is replaced, so its change must stand.
var errUnsynced = errors.New("the change is made, but may not survive a power cut")

// replaceFile leaves the old content or the new, whatever happens. The lock on the
// main broker's file keeps other processes from the temporary one.
func replaceFile(path string, content []byte) error {
	temporary := path + ".new"
	_ = os.Remove(temporary) // left by a crash; if it stays, the next line fails
	f, err := os.OpenFile(temporary, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = f.Write(content)
	if err = cmp.Or(err, f.Sync(), f.Close()); err == nil {
		err = os.Rename(temporary, path)
	}
	if err != nil {
		_ = os.Remove(temporary)
		return err
	}
	if runtime.GOOS == "windows" { // where a directory cannot be synced
		return nil
	}
	dir, err := os.Open(filepath.Dir(path))
	if err == nil {
		err = cmp.Or(dir.Sync(), dir.Close())
	}
	if err != nil {
		return fmt.Errorf("%w: %w", errUnsynced, err)
	}
	return nil
}

// restore reads the node's file into an empty draft, and reports whether there is one.
func (d *Draft) restore() (stored bool, err error) {
	if d.node.Path == "" {
		return false, nil
	}
	path := FileOf(d.node.Path)
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	if err == nil {
		err = d.restoreFrom(text)
	}
	if err != nil {
		return false, fmt.Errorf("opening %q: %w", path, err)
	}
	return true, nil
}

// parseFile refuses all that it does not know, which the next change would drop.
func parseFile(text []byte) (f file, err error) {
	var syntax *json.SyntaxError
	if errors.As(json.Unmarshal(text, new(struct{})), &syntax) {
		err = fmt.Errorf("line %d is not JSON", 1+bytes.Count(text[:syntax.Offset], []byte("\n")))
	} else {
		dec := json.NewDecoder(bytes.NewReader(text))
		dec.UseNumber()
		dec.DisallowUnknownFields()
		err = dec.Decode(&f)
	}
	switch {
	case f.Version > fileVersion:
		return f, fmt.Errorf("it has version %d, and this build reads %d; upgrade warren", f.Version, fileVersion)
	case err == nil && (f.Version < 1 || f.hasGaps()):
		err = errors.New("its version, an entry or the account's algorithm is missing")
	}
	if err != nil {
		return f, fmt.Errorf("it is damaged, or not warren's: %w; mend it, or restore it from a backup", err)
	}
	return f, nil
}

func (d *Draft) restoreFrom(text []byte) error {
	f, err := parseFile(text)
	if err != nil {
		return err
	}
	for _, id := range f.DeletedIDs {
		if !isID(id) || slices.ContainsFunc(f.Hosts, func(h storedHost) bool { return h.ID == id }) {
			return fmt.Errorf("deleted_ids: %.64q is not the id of a deleted virtual host", id)
		}
		d.after = append(d.after, func() error {
			_ = d.node.removeFiles(&Host{id: id}) // one that stays is logged as a stray
			return nil
		})
	}
	d.seed = f.Account
	rename := d.node.nameMain(f.Hosts)
	for _, h := range f.Hosts {
		if err := checkName("virtual host", h.Name); err != nil {
			return err
		}
		h.Name = rename(h.Name)
		if err = d.restoreHost(h); err != nil {
			return fmt.Errorf("virtual host %q: %w", h.Name, err)
		}
	}
	// Making it again would empty its broker.
	if d.Main() == nil && !f.MainDeleted {
		return errors.New("it lacks the main virtual host, whose id is empty; mend it, or restore it from a backup")
	}
	for _, u := range f.Users {
		err = cmp.Or(err, d.PutUser(UserSettings{User: *u}))
	}
	for _, p := range f.Permissions {
		p.Host = rename(p.Host)
		err = cmp.Or(err, d.PutPermission(*p))
	}
	for _, p := range f.TopicPermissions {
		p.Host = rename(p.Host)
		err = cmp.Or(err, d.PutTopicPermission(*p))
	}
	for _, g := range f.Globals {
		err = cmp.Or(err, d.PutGlobal(g))
	}
	return err
}

func (f *file) hasGaps() bool {
	return slices.Contains(f.Users, nil) || slices.Contains(f.Permissions, nil) || slices.Contains(f.TopicPermissions, nil) ||
		f.Account != nil && algorithms[f.Account.Algorithm] == nil
}

// nameMain gives the stored main virtual host the Config's name for it, unless another
// has that or the definitions still have the old one. It returns what becomes of each stored name.
func (n *Node) nameMain(hosts []storedHost) (rename func(string) string) {
	var was string
	if i := slices.IndexFunc(hosts, func(h storedHost) bool { return h.ID == "" }); i >= 0 {
		was = hosts[i].Name
	}
	switch {
	case was == "":
	case slices.ContainsFunc(hosts, func(h storedHost) bool { return h.Name == n.mainName }):
		n.mainName = was
	case n.defines(was): // which would otherwise be made anew, without its messages
		if !n.defines(n.mainName) {
			n.Alias = n.mainName
		}
		n.mainName = was
	}
	return func(name string) string {
		if name == was {
			return n.mainName
		}
		return name
	}
}

func isID(id string) bool { return strings.Trim(id, "abcdefghijklmnopqrstuvwxyz0123456789") == "" }

func (d *Draft) restoreHost(s storedHost) (err error) {
	n := d.node
	h := &Host{Name: s.Name, Description: s.Description, Tags: s.Tags, Limits: s.Limits, id: s.ID}
	switch {
	case d.hosts[s.Name] != nil || s.ID == "" && d.Main() != nil:
		return errors.New("it is there twice")
	case s.ID == "":
		h.Broker, h.Main = n.Broker, true
	case !isID(s.ID):
		return errors.New("its id is not letters and digits")
	default:
		// Opening would make an empty file, and hide that the messages are lost.
		if _, err := os.Stat(n.pathOf(h)); err != nil {
			return fmt.Errorf("%w; restore it, or create it empty to start without its queues", err)
		}
		if h.Broker, err = n.Open(n.pathOf(h)); err != nil {
			return err
		}
		d.restored = append(d.restored, h)
	}
	d.hosts[s.Name] = h
	if s.Policies == nil {
		return nil
	}
	// The definitions bring theirs again, without those that were taken out of them.
	kept := slices.DeleteFunc(s.Policies, func(p defs.Policy) bool { return p.FromStart && n.Definitions != nil })
	policies, err := new(defs.Policies).WithDefaultType(s.DefaultQueueType).With(kept...)
	if err == nil {
		d.SetPolicies(s.Name, policies)
	}
	return err
}
