package warrentest_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
	"github.com/warren/warren/warrentest"
)

func TestAdvanceFiresATTLThatWasOnlyJustSent(t *testing.T) {
	overBoth(t, func(t *testing.T, b fixture) {
		c := b.connect()
		c.declare("due", nil)
		c.declare("wait", expireTo("due", day))
		for i := range 50 {
			c.send("wait", "")
			b.Advance(day)
			assert.Equal(t, i+1, b.Stats().Queues["due"].Ready)
		}
	})
}

func TestAdvanceFiresNothingEarly(t *testing.T) {
	b := warrentest.New(t)
	declare(t, b, warren.Queue{Name: "on the way"}, warren.Queue{Name: "later"})
	for i := range 5000 {
		publish(t, b, "", "on the way", i, warren.Delay(time.Duration(i)*time.Second))
	}
	publish(t, b, "", "later", 0, warren.Delay(day))
	before, realBefore := b.Now(), time.Now()

	b.Advance(day - time.Minute)
	added := b.Now().Sub(before) - time.Since(realBefore)
	assert.InDelta(t, day-time.Minute, added, float64(time.Second), "rounding at 5000 stops does not add up")
	assert.Equal(t, 5000, b.Stats().Queues["on the way"].Ready)
	assert.Equal(t, 1, b.Stats().Queues["later"].Delayed)

	b.Advance(time.Minute)
	assert.Equal(t, 1, b.Stats().Queues["later"].Ready)
}

func TestAdvanceByTheSumOfTheWaitsPlaysOutEveryRetry(t *testing.T) {
	overBoth(t, func(t *testing.T, b fixture) {
		declare(t, b, warren.Queue{Name: "jobs", DeadLetter: warren.Route{Key: "dead"}}, warren.Queue{Name: "dead"})
		var attempts []time.Time
		consume(t, b, "jobs", func(context.Context, warren.Message[order]) error {
			attempts = append(attempts, b.Now())
			return errors.New("no")
		}, warren.Retry(time.Minute, time.Minute, time.Hour, day))
		publish(t, b, "", "jobs", order{})

		b.Advance(2*time.Minute + time.Hour + day)
		assert.Equal(t, 1, b.Stats().Queues["dead"].Ready)
		var waits []time.Duration
		for i := 1; i < len(attempts); i++ {
			waits = append(waits, attempts[i].Sub(attempts[i-1]).Truncate(time.Minute))
		}
		assert.Equal(t, []time.Duration{time.Minute, time.Minute, time.Hour, day}, waits)
	})
}

func TestAdvanceIsExactUnderSynctest(t *testing.T) {
	inBubble(t, func(t *testing.T, b fixture) {
		declare(t, b, warren.Queue{Name: "hourly"})
		var runs int
		consume(t, b, "hourly", func(ctx context.Context, m warren.Message[int]) error {
			runs++
			return warren.Publish(ctx, b, "", "hourly", m.Body, warren.Delay(time.Hour))
		})
		publish(t, b, "", "hourly", 0, warren.Delay(time.Hour))
		start := b.Now()
		b.Advance(7*day - time.Millisecond)
		assert.Equal(t, 7*24-1, runs)
		b.Advance(time.Millisecond)
		assert.Equal(t, 7*24, runs)
		assert.Equal(t, 7*day, b.Now().Sub(start))
	})
}

// The clients here take their time, which only a bubble makes certain.
func TestAdvancePlaysOutAClientsRetries(t *testing.T) {
	retry := func(c client) error { return c.Publish("", "wait", false, false, amqp.Publishing{}) }
	for name, style := range map[string]struct {
		autoAck bool
		handle  func(client, amqp.Delivery) error
	}{
		"a slow reject": {false, func(_ client, d amqp.Delivery) error {
			time.Sleep(100 * time.Millisecond)
			return d.Reject(false)
		}},
		"an ack and then a publish": {false, func(c client, d amqp.Delivery) error {
			err := d.Ack(false)
			time.Sleep(2 * time.Millisecond)
			return errors.Join(err, retry(c))
		}},
		"auto-ack": {true, func(c client, _ amqp.Delivery) error {
			time.Sleep(2 * time.Millisecond)
			return retry(c)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, b fixture) {
				c := b.connect()
				c.declare("jobs", deadLetterTo("wait"))
				c.declare("wait", expireTo("jobs", time.Hour))
				var attempts atomic.Int32
				deliveries := c.consume("jobs", style.autoAck)
				go func() {
					for d := range deliveries {
						attempts.Add(1)
						assert.NoError(t, style.handle(c, d))
					}
				}()
				c.send("jobs", "")
				b.Advance(10*time.Hour + 30*time.Minute)
				assert.EqualValues(t, 11, attempts.Load())
			})
		})
	}
}

func TestAdvanceWaitsOnceForWhoeverHoldsAMessage(t *testing.T) {
	for name, hold := range map[string]func(t testing.TB, b *warrentest.Broker){
		"a handler": func(t testing.TB, b *warrentest.Broker) {
			consume(t, b, "stuck", func(ctx context.Context, _ warren.Message[int]) error {
				<-ctx.Done()
				return nil
			})
		},
		"a client": func(t testing.TB, b *warrentest.Broker) {
			connect(t, b.URL(), amqp.Config{Dial: b.Dial}).consume("stuck", false)
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				log, failed := watch(t, func(s testing.TB) {
					b := warrentest.New(s)
					declare(t, b, warren.Queue{Name: "stuck"}, warren.Queue{Name: "jobs"})
					hold(s, b)
					consume(t, b, "jobs", failing[int]("no"), warren.Retry(time.Hour))
					publish(t, b, "", "jobs", 0)
					for i := range 10 {
						publish(t, b, "", "stuck", i, warren.Delay(time.Duration(i)*time.Hour))
					}
					start := time.Now()
					b.Advance(5 * time.Hour)
					b.Advance(5*time.Hour + time.Minute)
					assert.Less(t, time.Since(start), 1500*time.Millisecond)
					assert.EqualValues(t, 11, b.Stats().Queues["jobs"].Retried, "the other chain plays out")
				})
				assert.False(t, failed)
				assert.Contains(t, log, `Advance goes on without the unacknowledged messages of the queues ["stuck"]`)
			})
		})
	}
}

func TestAdvanceGivesAClientNoLongerThanItWouldHaveHad(t *testing.T) {
	inBubble(t, func(t *testing.T, b fixture) {
		c := b.connect()
		c.declare("due", nil)
		c.declare("wait", expireTo("due", day))
		due := c.consume("due", false)
		c.send("wait", "read after Advance")
		start := time.Now()
		b.Advance(day)
		assert.Less(t, time.Since(start), 20*time.Millisecond)
		assert.NoError(t, next(t, due).Ack(false))
	})
}

func TestAdvanceEndsOnABrokerThatIsNeverIdle(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		log, _ := watch(t, func(s testing.TB) {
			b := warrentest.New(s)
			declare(t, b, warren.Queue{Name: "spin"}, warren.Queue{Name: "later"})
			consume(t, b, "spin", func(ctx context.Context, _ warren.Message[int]) error {
				time.Sleep(10 * time.Millisecond)
				return warren.Publish(ctx, b, "", "spin", 0)
			})
			publish(t, b, "", "spin", 0)
			publish(t, b, "", "later", 0, warren.Delay(day))
			b.Advance(day)
			assert.Equal(t, 1, b.Stats().Queues["later"].Ready)
		})
		assert.Contains(t, log, "still busy after 5s")
		time.Sleep(time.Second) // for the last handler
	})
}

func TestAdvanceDoesNotGoBack(t *testing.T) {
	log, failed := watch(t, func(t testing.TB) { warrentest.New(t).Advance(-time.Second) })
	assert.True(t, failed)
	assert.Contains(t, log, "only moves forward")
}

func TestAdvanceCountsTowardAConfiguredConsumerTimeoutButNotTheDefault(t *testing.T) {
	overBoth(t, func(t *testing.T, b fixture) {
		strict, lenient := b.connect(), b.connect()
		lenient.declare("lenient", nil)
		lenient.declare("due", nil)
		lenient.declare("wait", expireTo("due", time.Hour))
		args := deadLetterTo("wait")
		args["x-queue-type"], args["x-delivery-limit"], args["x-consumer-timeout"] = "quorum", 0, time.Hour.Milliseconds()
		strict.declare("strict", args)
		for queue, c := range map[string]client{"strict": strict, "lenient": lenient} {
			c.send(queue, "")
			next(t, c.consume(queue, false))
		}

		b.Advance(59 * time.Minute)
		assert.Equal(t, 1, b.Stats().Queues["strict"].InFlight)
		b.Advance(62 * time.Minute) // it stops at the timeout, so the dead letter has its hour too

		queues := b.Stats().Queues
		assert.Zero(t, queues["strict"].Consumers)
		assert.Equal(t, 1, queues["due"].Ready)
		assert.Equal(t, 1, queues["lenient"].InFlight)
	})
}

func TestAdvanceDeliversWhatADelayedExchangeHolds(t *testing.T) {
	overBoth(t, func(t *testing.T, b fixture) {
		c := b.connect()
		c.declare("due", nil)
		c.declare("wait", expireTo("due", day))
		require.NoError(t, c.ExchangeDeclare("later", "x-delayed-message", true, false, false, false, amqp.Table{"x-delayed-type": "fanout"}))
		require.NoError(t, c.QueueBind("wait", "", "later", false, nil))
		require.NoError(t, c.Publish("later", "key", false, false, amqp.Publishing{Headers: amqp.Table{"x-delay": day.Milliseconds()}}))
		assert.Len(t, warrentest.Published[[]byte](b.Broker, "later", "key"), 1)

		b.Advance(2 * day)

		assert.Equal(t, 1, b.Stats().Queues["due"].Ready)
		assert.Len(t, warrentest.Published[[]byte](b.Broker, "later", "key"), 1)
	})
}
