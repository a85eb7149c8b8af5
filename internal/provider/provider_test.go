package provider

import (
	"testing"

	"k8s.io/apimachinery/pkg/labels"
)

func TestLabels(t *testing.T) {
	for _, c := range []struct {
		key, value, marker string
		reservedBy         Name
		owned              bool
	}{
		{"kubernetes.azure.com/cluster", "c", "kubernetes.azure.com/cluster", AKS, true},
		{"kubernetes.azure.com/cluster", "", "", AKS, true},
		{"kubernetes.azure.com/managedby", "", "kubernetes.azure.com/managedby", AKS, true},
		{"kubernetes.azure.com/managed", "false", "", "", true},
		{"eks.amazonaws.com/compute-type", "fargate", "eks.amazonaws.com/compute-type=fargate", EKS, true},
		{"eks.amazonaws.com/compute-type", "auto", "eks.amazonaws.com/compute-type=auto", EKS, true},
		{"eks.amazonaws.com/compute-type", "hybrid", "", "", true},
		{"cloud.google.com/gke-nodepool", "p", "cloud.google.com/gke-nodepool", GKE, true},
		{"node.kubernetes.io/kube-proxy-ds-ready", "true", "", "", true},
		{"x.cloud.google.com/a", "b", "", "", true},
		{"xcloud.google.com/a", "b", "", "", false},
		{"cloud.google.com", "b", "", "", false},
		{"node.kubernetes.io/instance-type", "b", "", "", false},
	} {
		if got, found := Marker(labels.Set{c.key: c.value}); got != c.marker || found != (got != "") {
			t.Errorf("Marker(%s=%s) = %q, %t; want %q", c.key, c.value, got, found, c.marker)
		}
		if got, found := Reserved(c.key, c.value); got != c.reservedBy || found != (got != "") {
			t.Errorf("Reserved(%s=%s) = %q, %t; want %q", c.key, c.value, got, found, c.reservedBy)
		}
		if got := OwnsLabel(c.key); got != c.owned {
			t.Errorf("OwnsLabel(%s) = %t", c.key, got)
		}
	}
}
