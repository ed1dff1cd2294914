package dashboard

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// outcome is what an action did.
type outcome struct {
	next    string   // the page that tells of it; empty if nothing was done
	Text    string   // what was done
	Queues  []string // that got a published message
	More    int      // queues
	Trouble string   // why it was not all done
	err     error    // why nothing was
}

// receipt is the outcome of one confirmation, however often that is sent.
type receipt struct {
	outcome
	at       time.Time
	id       string
	serial   uint64
	done     chan struct{}
	repeated atomic.Bool
}

// Repeated reports whether the form came more than once.
func (r *receipt) Repeated() bool { return r.repeated.Load() }

// receipts make each form act once. Every form that is drawn gets a token, which
// costs nothing until it is used. Only the latest receipts are kept, so a token
// that is older than one whose receipt has gone is refused.
type receipts struct {
	epoch  string // tells this handler's tokens from those of before a restart
	issued atomic.Uint64

	mu        sync.Mutex
	byID      map[string]*receipt
	order     []*receipt
	forgotten uint64
}

const mostReceipts = 1000

var errOldForm = problem{http.StatusConflict, "This form is too old to tell whether it has been sent before, so nothing was done. Open the page again."}

func newReceipts() *receipts { return &receipts{epoch: rand.Text(), byID: make(map[string]*receipt)} }

func (all *receipts) token() string {
	return all.epoch + "-" + strconv.FormatUint(all.issued.Add(1), 10)
}

// once runs act, unless it has run for this token and content. A form that was
// changed after going back to it is a new request, and so is one with no token.
func (all *receipts) once(token, content string, act func() outcome) (*receipt, error) {
	if token == "" {
		token = all.token()
	}
	r, isNew, err := all.claim(token, content)
	if err != nil {
		return nil, err
	}
	if !isNew {
		r.repeated.Store(true)
		<-r.done
		return r, nil
	}
	defer close(r.done)
	r.outcome = act()
	return r, nil
}

func (all *receipts) claim(token, content string) (_ *receipt, isNew bool, _ error) {
	number, ours := strings.CutPrefix(token, all.epoch+"-")
	serial, err := strconv.ParseUint(number, 10, 64)
	sum := sha256.Sum256([]byte(token + " " + content))
	id := hex.EncodeToString(sum[:16])

	all.mu.Lock()
	defer all.mu.Unlock()
	if r := all.byID[id]; r != nil {
		return r, false, nil
	}
	if !ours || err != nil || serial <= all.forgotten || serial > all.issued.Load() {
		return nil, false, errOldForm
	}
	if len(all.order) == mostReceipts {
		delete(all.byID, all.order[0].id)
		all.forgotten, all.order = max(all.forgotten, all.order[0].serial), all.order[1:]
	}
	r := &receipt{at: time.Now(), id: id, serial: serial, done: make(chan struct{})}
	r.err = problem{http.StatusInternalServerError, "The action was cut short, and may have been done in part."} // if it panics
	all.byID[id], all.order = r, append(all.order, r)
	return r, true, nil
}

// find returns the receipt that a link names, if the link is the one that it led to.
func (all *receipts) find(id, page string) *receipt {
	all.mu.Lock()
	r := all.byID[id]
	all.mu.Unlock()
	if r == nil {
		return nil
	}
	if <-r.done; r.next != page {
		return nil
	}
	return r
}

// At is when the form was first sent.
func (r *receipt) At() moment { return momentOf(r.at, r.at) }

// redirect is not http.Redirect, which would resolve the link against a path that
// may have lost its prefix.
func (r *receipt) redirect(w http.ResponseWriter) {
	w.Header().Set("Location", r.next+"&done="+r.id)
	w.WriteHeader(http.StatusSeeOther)
}
