package uninstall

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/base64"
	"encoding/json"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
)

const chartName = "mooring"

// helmRelease returns the release that an object belongs to, if any.
func helmRelease(m metav1.Object) (types.NamespacedName, bool) {
	annotations := m.GetAnnotations()
	release := types.NamespacedName{Namespace: annotations["meta.helm.sh/release-namespace"], Name: annotations["meta.helm.sh/release-name"]}
	return release, release.Name != "" && release.Namespace != ""
}

// addHelmRecords adds the Secrets in which Helm stores a release of Mooring's own chart. They are found through
// other objects' annotations, so they are deleted first: after an interruption, a second run could not find them.
func (v *inventory) addHelmRecords(ctx context.Context) {
	for _, release := range v.releases {
		records, err := v.client.CoreV1().Secrets(release.Namespace).List(ctx, metav1.ListOptions{
			LabelSelector: labels.Set{"owner": "helm", "name": release.Name}.String(),
		})
		if err != nil {
			v.addError(err)
			continue
		}
		for _, record := range records.Items {
			if chartOf(record.Data["release"]) == chartName {
				v.remove = slices.Insert(v.remove, 0, objectOf(secrets, &record))
			} else {
				v.addToKeep(secrets, &record, "this Helm release is of another chart: take Mooring out of that, or an upgrade brings it back")
			}
		}
	}
}

// chartOf returns the name of the chart in one of Helm's records, or "".
func chartOf(record []byte) string {
	unzipped, err := gzip.NewReader(base64.NewDecoder(base64.StdEncoding, bytes.NewReader(record)))
	if err != nil {
		return ""
	}
	var release struct {
		Chart struct{ Metadata struct{ Name string } }
	}
	_ = json.NewDecoder(unzipped).Decode(&release) // a record that cannot be decoded counts as another chart's
	return release.Chart.Metadata.Name
}
