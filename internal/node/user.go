package node

import (
	"cmp"
	"crypto/md5"
	"crypto/rand"
	"crypto/sha256"
	"crypto/sha512"
	"crypto/subtle"
	"encoding/base64"
	"fmt"
	"hash"
	"maps"
	"net"
	"net/netip"
	"slices"
)

// The tags that have a meaning.
const (
	Administrator = "administrator"
	Monitoring    = "monitoring"
	Policymaker   = "policymaker"
	Management    = "management"
	Impersonator  = "impersonator"
)

// User has the fields of RabbitMQ's, so its hashes can be moved either way.
type User struct {
	Name         string `json:"name"`
	PasswordHash string `json:"password_hash"` // base64 of a salt and the hash of salt and password; empty admits nobody
	Algorithm    string `json:"hashing_algorithm"`
	Tags         Tags   `json:"tags"`
	Limits       Limits `json:"limits"`
}

const (
	saltBytes        = 4
	defaultAlgorithm = "rabbit_password_hashing_sha256"
)

var algorithms = map[string]func() hash.Hash{
	defaultAlgorithm: sha256.New, "rabbit_password_hashing_sha512": sha512.New, "rabbit_password_hashing_md5": md5.New,
}

func (u *User) salted(salt []byte, password string) []byte {
	h := algorithms[u.Algorithm]()
	h.Write(salt)
	h.Write([]byte(password))
	return h.Sum(slices.Clone(salt))
}

// hasPassword takes the same time however much of a guess is right.
func (u *User) hasPassword(password string) bool {
	want, _ := base64.StdEncoding.DecodeString(u.PasswordHash) // checked when it was set
	got := u.salted(want[:min(saltBytes, len(want))], password)
	return subtle.ConstantTimeCompare(got, want) == 1 && password != ""
}

// nobody stands in for an unknown user, so that a refusal takes as long.
var nobody = &User{Algorithm: defaultAlgorithm}

// Login is somebody who got in.
type Login struct {
	Name string
	// Trusted is one whom the program admitted, and who is none of the node's users.
	// It may do everything.
	Trusted bool
}

// LogIn checks a user's password, and that guest is on this machine.
func (n *Node) LogIn(a Account, from net.Addr) bool {
	right := cmp.Or(n.State().User(a.User), nobody).hasPassword(a.Password)
	return right && (!n.LocalOnly(a) || IsLocal(from))
}

// LocalOnly reports whether an account gets in from loopback only.
func (n *Node) LocalOnly(a Account) bool {
	return a.User == Guest.User && !n.RemoteGuest || a == Guest && n.Account != Guest
}

// AdmitsRemote reports whether anybody can log in from beyond loopback.
func (n *Node) AdmitsRemote() bool {
	return slices.ContainsFunc(n.State().Users(), func(u *User) bool { return u.PasswordHash != "" && !n.LocalOnly(Account{User: u.Name}) })
}

// IsLocal reports whether a peer is on loopback or a Unix socket.
func IsLocal(from net.Addr) bool {
	if from == nil {
		return false
	}
	address, err := netip.ParseAddrPort(from.String())
	return from.Network() == "unix" || err == nil && address.Addr().IsLoopback()
}

// User returns a user, or nil.
func (s *State) User(name string) *User { return s.users[name] }

// Users lists the users by name.
func (s *State) Users() []*User { return byName(s.users) }

// TagsOf returns the tags of a login, whose user may be gone.
func (s *State) TagsOf(l Login) Tags {
	if l.Trusted {
		return Tags{Administrator}
	}
	return cmp.Or(s.users[l.Name], nobody).Tags
}

// Is reports whether a login has one of the tags.
func (s *State) Is(l Login, tags ...string) bool {
	return slices.ContainsFunc(s.TagsOf(l), func(tag string) bool { return slices.Contains(tags, tag) })
}

// LimitsOf returns the limits of a login.
func (s *State) LimitsOf(l Login) Limits {
	if l.Trusted {
		return nil
	}
	return cmp.Or(s.users[l.Name], nobody).Limits
}

// UserSettings are a user as it is given: with a password, a hash or neither. Nil
// Limits stay as they are.
type UserSettings struct {
	User
	Password string `json:"password"`
}

// PutUser makes or replaces a user, who keeps its permissions and connections.
func (d *Draft) PutUser(s UserSettings) (err error) {
	u := s.User
	if err := cmp.Or(checkName("user", u.Name), checkRoom("user", d.users, u.Name, MaxUsers)); err != nil {
		return err
	}
	if u.Algorithm = cmp.Or(u.Algorithm, defaultAlgorithm); algorithms[u.Algorithm] == nil {
		return invalid("hashing_algorithm: it is not one of %q", slices.Sorted(maps.Keys(algorithms)))
	}
	if _, err := base64.StdEncoding.DecodeString(u.PasswordHash); err != nil {
		return invalid("password_hash: it is not base64")
	}
	if s.Password != "" && u.PasswordHash == "" {
		salt := make([]byte, saltBytes)
		_, _ = rand.Read(salt) // it never fails
		u.PasswordHash = base64.StdEncoding.EncodeToString(u.salted(salt, s.Password))
	}
	u.Limits = cmp.Or(d.users[u.Name], nobody).Limits
	d.users[u.Name] = &u
	for limit, value := range s.Limits {
		err = cmp.Or(err, d.SetUserLimit(u.Name, limit, value))
	}
	return err
}

// SetUserLimit sets a limit of a user, who must exist. A negative one is none.
func (d *Draft) SetUserLimit(name, limit string, value int) (err error) {
	u := *d.users[name]
	u.Limits, err = u.Limits.with(limit, value, MaxConnections, MaxChannels)
	d.users[name] = &u
	return err
}

// DeleteUser removes a user with its permissions and connections.
func (d *Draft) DeleteUser(name string) {
	if d.users[name] == nil {
		return
	}
	delete(d.users, name)
	d.revoke(func(g grantee) bool { return g.user == name })
	d.after = append(d.after, func() error {
		d.node.clients.Disconnect(fmt.Sprintf("user '%s' is deleted", name), func(c Client) bool { return c.User == name })
		return nil
	})
}

// seedAccount makes a an administrator of every virtual host, unless it is the account
// of the last start: what has been done to that since then stands. The former account
// goes, unless it has been given another password.
func (d *Draft) seedAccount(a Account) error {
	former := cmp.Or(d.seed, nobody)
	if a.User == "" || a.User == former.Name && former.hasPassword(a.Password) {
		return nil
	}
	if u := d.users[former.Name]; u != nil && u.Name != a.User && u.PasswordHash == former.PasswordHash {
		d.DeleteUser(u.Name)
	}
	if err := d.PutUser(UserSettings{User{Name: a.User, Tags: Tags{Administrator}}, a.Password}); err != nil {
		return err
	}
	d.seed = d.users[a.User]
	for host := range d.hosts {
		if err := d.grantAll(a.User, host); err != nil {
			return err
		}
	}
	return nil
}
