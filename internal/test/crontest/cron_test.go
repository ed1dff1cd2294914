// Package crontest tests Schedule with robfig/cron. It is a module of its own, so that
// programs that use warren do not depend on that. The manual's snippets get it from here.
package crontest

import (
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"
	_ "time/tzdata" // the machine may have none

	"github.com/robfig/cron/v3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
	"github.com/warren/warren/disk"
)

// timesOf runs a schedule in Berlin for three days from noon on a day of 2027. Its
// program is restarted every five hours. It returns when the messages were due.
func timesOf(t *testing.T, expression string, month time.Month, day int) (times []string) {
	berlin, err := time.LoadLocation("Europe/Berlin")
	require.NoError(t, err)
	when, err := cron.ParseStandard("CRON_TZ=Europe/Berlin " + expression)
	require.NoError(t, err)
	path := filepath.Join(t.TempDir(), "warren.db")
	synctest.Test(t, func(t *testing.T) {
		time.Sleep(time.Until(time.Date(2027, month, day, 12, 0, 0, 0, berlin)))
		for range 15 {
			b, err := disk.Open(path)
			require.NoError(t, err)
			require.NoError(t, b.Declare(t.Context(), warren.Queue{Name: "q"}))
			_, err = warren.Schedule(t.Context(), b, "job", when, warren.Route{Key: "q"}, "tick")
			require.NoError(t, err)
			time.Sleep(4 * time.Hour)
			require.NoError(t, b.Idle(t.Context()))
			for d, err := warren.Get[string](t.Context(), b, "q"); err == nil; d, err = warren.Get[string](t.Context(), b, "q") {
				times = append(times, d.Due().In(berlin).Format("Jan 2 15:04 MST"))
				require.NoError(t, d.Ack())
			}
			require.NoError(t, b.Shutdown(t.Context()))
			time.Sleep(time.Hour)
		}
	})
	return times
}

func TestALocalTimeHoldsAcrossSummerTime(t *testing.T) {
	assert.Equal(t, []string{"Mar 27 04:00 CET", "Mar 28 04:00 CEST", "Mar 29 04:00 CEST"}, timesOf(t, "0 4 * * *", time.March, 26))
	assert.Equal(t, []string{"Oct 30 04:00 CEST", "Oct 31 04:00 CET", "Nov 1 04:00 CET"}, timesOf(t, "0 4 * * *", time.October, 29))
}

// The manual warns of this.
func TestCronSkipsAndRepeatsTheHourThatChanges(t *testing.T) {
	assert.Equal(t, []string{"Mar 27 02:30 CET", "Mar 29 02:30 CEST"}, timesOf(t, "30 2 * * *", time.March, 26))
	assert.Equal(t, []string{"Oct 30 02:30 CEST", "Oct 31 02:30 CEST", "Oct 31 02:30 CET", "Nov 1 02:30 CET"}, timesOf(t, "30 2 * * *", time.October, 29))
}

func TestRestartsDoNotPutOffAnInterval(t *testing.T) {
	assert.Equal(t, []string{"Mar 27 12:00 CET", "Mar 28 13:00 CEST", "Mar 29 13:00 CEST"}, timesOf(t, "@every 24h", time.March, 26))
}
