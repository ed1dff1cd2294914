package journal

import (
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
)

type brokenStore struct{ Store }

func (brokenStore) Commit([]Change) error { return assert.AnError }

type deafOwner struct{ Owner }

func (deafOwner) Busy(int64)   {}
func (deafOwner) Failed(error) {}

func TestCallerWhoWaitsLateStillHearsThatItsCommitFailed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		j := New(brokenStore{}, deafOwner{})
		j.RemoveDefinition(1)
		synctest.Wait()
		assert.ErrorIs(t, j.Pending().Wait(t.Context()), assert.AnError)
	})
}
