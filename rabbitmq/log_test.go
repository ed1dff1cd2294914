package rabbitmq

import (
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
)

func TestTheLogWaitsForNoLoggerAndCountsRepeats(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		logger, unblocked := slog.New(slog.NewTextHandler(&out, nil)), make(chan struct{})
		log := newBackgroundLog(func() *slog.Logger {
			<-unblocked
			return logger
		})
		log.node(slog.LevelInfo, "first", "node", "n")
		for range 1000 {
			log.queue("trouble", "q")
		}
		log.flush()
		close(unblocked)
		synctest.Wait()
		assert.Regexp(t, `^.* msg=first node=n\n(.* msg=trouble queue=q\n){1,20}.* count=9\d\d queue=q\n$`, out.String())
	})
}
