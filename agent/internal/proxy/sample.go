package proxy

import (
	"bufio"
	"bytes"
	"encoding/json"
	"io"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/mooring-dev/mooring/api/facts"
)

const (
	lastSyncMetric = "kubeproxy_sync_proxy_rules_last_timestamp_seconds"
	// queuedMetric exists before the first sync, so it shows which IP families the proxy serves.
	queuedMetric           = "kubeproxy_sync_proxy_rules_last_queued_timestamp_seconds"
	iptablesFailuresMetric = "kubeproxy_sync_proxy_rules_iptables_restore_failures_total"
	nftablesFailuresMetric = "kubeproxy_sync_proxy_rules_nftables_sync_failures_total"
	requestsMetric         = "rest_client_requests_total"
	startMetric            = "process_start_time_seconds"

	// maxSeries bounds what is kept of one metric.
	maxSeries = 64
)

var labelPattern = regexp.MustCompile(`(\w+)="([^"]{0,260})"`)

// sample is what a kube-proxy said about itself at one time.
type sample struct {
	at      time.Time
	started time.Time
	// syncs has the one key "" for a kube-proxy that does not tell its IP families apart, as 1.30 does not.
	syncs map[facts.Family]syncState
	// reads counts its requests to list and watch.
	reads map[reply]float64
}

type syncState struct {
	last time.Time
	// waiting is set if a change has been queued since the last sync.
	waiting  bool
	failures float64
}

// reply is how an API server answered. The code is an HTTP status, or noReply.
type reply struct{ host, code string }

const noReply = "<error>"

// lastSync returns the time of the last sync in an IP family, or zero if there was none. A sync in the other
// family does not count, because that family usually has no Services and so syncs at once. If family is empty,
// or the proxy has no metrics for it, a sync in any family counts.
func (s sample) lastSync(family facts.Family) (last time.Time) {
	if state, reported := s.syncs[family]; reported {
		return state.last
	}
	for _, state := range s.syncs {
		if state.last.After(last) {
			last = state.last
		}
	}
	return last
}

// parseMetrics reads a line at a time and keeps a few, because k3s serves the API server's metrics with the proxy's.
func parseMetrics(metrics io.Reader) (sample, error) {
	s := sample{syncs: map[facts.Family]syncState{}, reads: map[reply]float64{}}
	queued := map[facts.Family]time.Time{}
	lines := bufio.NewScanner(metrics)
	for lines.Scan() {
		end := max(bytes.IndexAny(lines.Bytes(), " {"), 0)
		switch string(lines.Bytes()[:end]) {
		case lastSyncMetric, queuedMetric, iptablesFailuresMetric, nftablesFailuresMetric, requestsMetric, startMetric:
		default:
			continue
		}
		line := lines.Text()
		labels, value := parseSeries(line[end:])
		family := facts.Family(labels["ip_family"])
		if family != facts.IPv4 && family != facts.IPv6 {
			family = ""
		}
		state := s.syncs[family]
		switch line[:end] {
		case startMetric:
			s.started = timestamp(value)
			continue
		case requestsMetric:
			if labels["method"] == "GET" && len(s.reads) < maxSeries {
				s.reads[reply{labels["host"], labels["code"]}] = value
			}
			continue
		case lastSyncMetric:
			state.last = timestamp(value)
		case queuedMetric:
			queued[family] = timestamp(value)
		default:
			if value == 0 {
				continue
			}
			state.failures += value
		}
		state.waiting = queued[family].After(state.last)
		s.syncs[family] = state
	}
	return s, lines.Err()
}

// parseSeries reads what follows a metric's name. A malformed value is 0.
func parseSeries(series string) (labels map[string]string, value float64) {
	labels = map[string]string{}
	for _, label := range labelPattern.FindAllStringSubmatch(series, -1) {
		labels[label[1]] = label[2]
	}
	number, _, _ := strings.Cut(strings.TrimSpace(series[strings.LastIndexByte(series, '}')+1:]), " ")
	value, _ = strconv.ParseFloat(number, 64)
	return labels, value
}

func timestamp(seconds float64) time.Time {
	if seconds > 0 && seconds < 1e12 {
		return time.UnixMicro(int64(seconds * 1e6))
	}
	return time.Time{}
}

// parseHealth reads /healthz, and reports whether it is in kube-proxy's format. Only the status of each family
// shows a sync. The lastUpdated beside it is the present time, even before the first one.
func parseHealth(body []byte) (sample, bool) {
	var health struct {
		LastUpdated string `json:"lastUpdated"`
		Status      map[facts.Family]struct {
			LastUpdated time.Time `json:"lastUpdated"`
			Healthy     bool      `json:"healthy"`
		} `json:"status"`
	}
	if json.Unmarshal(body, &health) != nil || health.LastUpdated == "" {
		return sample{}, false
	}
	s := sample{syncs: map[facts.Family]syncState{}}
	for _, family := range []facts.Family{facts.IPv4, facts.IPv6} {
		status, synced := health.Status[family]
		s.syncs[family] = syncState{last: status.LastUpdated, waiting: synced && !status.Healthy}
	}
	return s, true
}
