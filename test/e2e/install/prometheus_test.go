package install_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/test/expect"
	"github.com/mooring-dev/mooring/test/lab"
)

// prometheus is a Prometheus server on a host of its own.
type prometheus struct {
	t    *testing.T
	host *lab.Host
}

// podMonitor holds the fields that the chart may use. It is decoded strictly.
type podMonitor struct {
	JobLabel            string               `json:"jobLabel"`
	Selector            metav1.LabelSelector `json:"selector"`
	SampleLimit         int                  `json:"sampleLimit"`
	PodMetricsEndpoints []struct {
		Port              string       `json:"port"`
		Interval          string       `json:"interval"`
		Relabelings       []relabeling `json:"relabelings"`
		MetricRelabelings []relabeling `json:"metricRelabelings"`
	} `json:"podMetricsEndpoints"`
}

type relabeling struct {
	Action       string   `json:"action"`
	SourceLabels []string `json:"sourceLabels"`
	Regex        string   `json:"regex,omitempty"`
	TargetLabel  string   `json:"targetLabel,omitempty"`
}

// scrapeConfig does for one PodMonitor what the Prometheus operator would, and also finds its pods:
// Debian builds Prometheus without Kubernetes discovery.
func (c cluster) scrapeConfig(name string) string {
	var monitor podMonitor
	expect.Must(c.t, yaml.UnmarshalStrict([]byte(c.kubectl("get", namespace, "podmonitor/"+name, "--output=jsonpath={.spec}")), &monitor))
	endpoint := monitor.PodMetricsEndpoints[0]
	pods, err := c.Client.CoreV1().Pods(api.DefaultNamespace).List(c.t.Context(), metav1.ListOptions{LabelSelector: metav1.FormatLabelSelector(&monitor.Selector)})
	expect.Must(c.t, err)
	var targets []string
	for _, pod := range pods.Items {
		for _, port := range pod.Spec.Containers[0].Ports {
			if port.Name == endpoint.Port {
				targets = append(targets, fmt.Sprintf(`{targets: ["%s:%d"], labels: {job: %q, __meta_kubernetes_pod_node_name: %q}}`,
					pod.Status.PodIP, port.ContainerPort, pod.Labels[monitor.JobLabel], pod.Spec.NodeName))
			}
		}
	}
	encode := func(rules []relabeling) string {
		data, err := json.Marshal(rules)
		expect.Must(c.t, err)
		return regexp.MustCompile(`"(source|target)Label`).ReplaceAllString(string(data), `"${1}_label`)
	}
	return fmt.Sprintf(`
  - job_name: podMonitor/%s
    scrape_interval: %s
    sample_limit: %d
    static_configs: [%s]
    relabel_configs: %s
    metric_relabel_configs: %s`,
		name, endpoint.Interval, monitor.SampleLimit, strings.Join(targets, ", "), encode(endpoint.Relabelings), encode(endpoint.MetricRelabelings))
}

// startPrometheus configures one from the installed PodMonitors and PrometheusRule.
func (c cluster) startPrometheus() prometheus {
	c.t.Helper()
	if _, err := exec.LookPath("prometheus"); err != nil {
		expect.Skip(c.t, "the package prometheus")
	}
	host := c.NewHost(c.t, lab.HostOptions{Name: "prometheus", Files: map[string]string{
		"/etc/rules.yaml": c.kubectl("get", namespace, "prometheusrule/mooring", "--output=jsonpath={.spec}"),
		"/etc/prometheus.yaml": "global: {evaluation_interval: 1s}\nrule_files: [rules.yaml]\nscrape_configs:" +
			c.scrapeConfig("mooring-agent") + c.scrapeConfig("mooring-coordinator"),
	}})
	_, err := host.StartComponent(c.t.Context(), "prometheus", "prometheus",
		"--config.file=/etc/prometheus.yaml", "--storage.tsdb.path=/var/lib/prometheus", "--web.listen-address=127.0.0.1:9090")
	expect.Must(c.t, err)
	return prometheus{c.t, host}
}

// get decodes the data of an answer of the HTTP API.
func (p prometheus) get(ctx context.Context, path string, data any) error {
	body, err := p.host.Fetch(ctx, "http://127.0.0.1:9090/api/v1/"+path)
	if err != nil {
		return err
	}
	return json.Unmarshal([]byte(body), &struct{ Data any }{data})
}

// await waits until a query has a result, and returns the labels of its series.
func (p prometheus) await(query string) (series []map[string]string) {
	p.t.Helper()
	expect.Eventually(p.t, query, func(ctx context.Context) error {
		var data struct {
			Result []struct{ Metric map[string]string }
		}
		if err := p.get(ctx, "query?query="+url.QueryEscape(query), &data); err != nil {
			return err
		}
		for _, sample := range data.Result {
			series = append(series, sample.Metric)
		}
		if len(series) == 0 {
			return errors.New("it has no result")
		}
		return nil
	})
	return series
}

type rule struct{ Name, Query, State, Health, LastError string }

func (p prometheus) rules(ctx context.Context) ([]rule, error) {
	var data struct{ Groups []struct{ Rules []rule } }
	if err := p.get(ctx, "rules", &data); err != nil {
		return nil, err
	}
	if len(data.Groups) != 1 {
		return nil, fmt.Errorf("%d rule groups are loaded, want 1", len(data.Groups))
	}
	return data.Groups[0].Rules, nil
}
