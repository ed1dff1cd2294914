package rabbitmq

import (
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestRepeatedLinesAreCounted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		logger := slog.New(slog.NewTextHandler(&out, nil))
		log := newBackgroundLog(func() *slog.Logger { return logger })
		linesAfter := func(n int, wait time.Duration) string {
			out.Reset()
			for range n {
				log.warn("trouble", "queue", "q")
			}
			time.Sleep(wait)
			synctest.Wait()
			return out.String()
		}
		assert.Equal(t, linesInFull, strings.Count(linesAfter(1000, 0), "\n"))

		log.warn("trouble", "queue", "other")
		synctest.Wait()
		assert.Contains(t, out.String(), "queue=other")

		assert.Regexp(t, `^[^\n]* queue=q count=1000\n$`, linesAfter(linesInFull, countInterval))
		assert.Empty(t, linesAfter(0, countInterval))
		assert.Equal(t, linesInFull, strings.Count(linesAfter(linesInFull+2, 0), "\n"), "a quiet minute starts it again")
		log.close()
		synctest.Wait()
		assert.Contains(t, out.String(), "count=2")
	})
}
