package management

import (
	"errors"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/node"
)

func healthy() object { return object{"status": "ok"} }

// cannotFail answers for what warren has no way to get wrong: it has no limit on a node's
// connections, and serves only once its state is loaded.
func cannotFail(*request) (any, error) { return healthy(), nil }

func checkQuorumCritical(*request) (any, error) {
	return object{"status": "ok", "reason": "single node cluster"}, nil
}

// isUp leaves full memory to the checks for alarms.
func isUp(h *node.Host) bool {
	err := h.Broker.Err()
	return err == nil || errors.Is(err, warren.ErrFull)
}

func checkAliveness(r *request) (any, error) {
	h, err := r.host(errNotFound)
	if err == nil && !isUp(h) {
		return unhealthy{"reason": "The virtual host is down"}, nil
	}
	return healthy(), err
}

func checkHosts(r *request) (any, error) {
	var down []string
	failed := false
	for _, h := range r.state.Hosts() {
		// One that is being deleted is not down.
		if !isUp(h) && r.node.State().Host(h.Name) == h {
			if failed = true; r.monitors() || r.mayEnter(h.Name) {
				down = append(down, h.Name)
			}
		}
	}
	if failed {
		return unhealthy{"reason": "Some virtual hosts are down", "virtual-hosts": down}, nil
	}
	return healthy(), nil
}

func checkAlarms(r *request) (any, error) {
	if r.server.Alarm() {
		return unhealthy{"reason": "There are alarms in effect in the cluster", "alarms": []object{{"node": nodeName, "resource": "memory"}}}, nil
	}
	return healthy(), nil
}

func checkServing(r *request) (any, error) {
	if len(r.server.Listeners()) == 0 {
		return unhealthy{"reason": "No active listener"}, nil
	}
	return healthy(), nil
}

func checkPort(r *request) (any, error) {
	port, err := strconv.Atoi(r.path["port"])
	if err != nil {
		return nil, badRequest("Invalid port")
	}
	var ports []int
	for _, l := range r.listeners() {
		ports = append(ports, l.port)
	}
	if !slices.Contains(ports, port) {
		return unhealthy{"reason": "No active listener", "ports": ports, "missing": port}, nil
	}
	return object{"status": "ok", "port": port}, nil
}

// protocolNames has the other spellings of those that warren serves.
var protocolNames = map[string]string{
	"amqp091": "amqp", "amqp0.9.1": "amqp", "amqp0-9-1": "amqp", "amqp0_9_1": "amqp", "amqps": "amqp/ssl",
	"http_api": "http", "management": "http", "management_ui": "http", "ui": "http",
}

func checkProtocols(r *request) (any, error) {
	var served, missing []string
	for _, l := range r.listeners() {
		served = append(served, l.protocol)
	}
	served = slices.Compact(served)
	for name := range strings.SplitSeq(strings.ToLower(r.path["protocols"]), ",") {
		if !slices.Contains(served, name) && !slices.Contains(served, protocolNames[name]) {
			missing = append(missing, name)
		}
	}
	if missing != nil {
		return unhealthy{"reason": "No active listener", "protocols": served, "missing": missing}, nil
	}
	return object{"status": "ok", "protocols": served}, nil
}

func checkCertificate(r *request) (any, error) {
	within, err := strconv.ParseUint(r.path["within"], 10, 16)
	if err != nil {
		return nil, badRequest("Invalid time value")
	}
	days, known := map[string]int{"days": 1, "weeks": 7, "months": 30, "years": 365}[strings.ToLower(r.path["unit"])]
	if !known {
		return nil, badRequest("Time unit not recognised. Supported units: days, weeks, months, years.")
	}
	if c := r.node.Certificate; c != nil && c.NotAfter.Before(time.Now().AddDate(0, 0, int(within)*days)) {
		return unhealthy{"reason": "Certificates expiring", "expired": []object{{"node": nodeName, "certfile_expires_on": c.NotAfter}}}, nil
	}
	return healthy(), nil
}
