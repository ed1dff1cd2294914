package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"log"
	"net/http"
	"strconv"
	"time"

	"github.com/warren/warren"
)

// postEvent tells a customer of an order. What it rejects, or what runs out of attempts,
// waits in the queue "dead" for POST /redrive.
func postEvent(ctx context.Context, m warren.Message[Order]) error {
	body, err := json.Marshal(m.Body)
	if err != nil {
		return warren.Reject(err)
	}
	if *webhookURL == "" {
		log.Printf("webhook %s", body)
		return nil
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, *webhookURL, bytes.NewReader(body))
	if err != nil {
		return warren.Reject(err)
	}
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("Idempotency-Key", m.ID()) // a crash just after the post repeats it
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()

	failure := errors.New(response.Status)
	switch seconds, err := strconv.ParseUint(response.Header.Get("Retry-After"), 10, 16); {
	case response.StatusCode/100 == 2:
		return nil
	case err == nil:
		return warren.RetryAfter(time.Duration(seconds)*time.Second, failure)
	case response.StatusCode == http.StatusGone:
		return warren.Reject(failure) // trying again would not help
	}
	return failure
}
