package setup

import (
	"fmt"
	"strings"
	"testing"
)

func placed(text string) (string, error) {
	members, err := ParseMembers([]string{text})
	if err == nil {
		members, err = place(members, nil)
	}
	var all []string
	for _, m := range members {
		all = append(all, fmt.Sprint(m.Name, " ", m.ClientURL(), " ", m.PeerPort, " ", m.listenHost()))
	}
	return strings.Join(all, "; "), err
}

func TestMembersAsPeopleTypeThem(t *testing.T) {
	for text, want := range map[string]string{
		"a=10.0.0.1":                       "a https://10.0.0.1:2379 2380 10.0.0.1",
		"\ufeffa = 10.0.0.1,\r\n":          "a https://10.0.0.1:2379 2380 10.0.0.1",
		"a=https://10.0.0.1:2379/":         "a https://10.0.0.1:2379 2380 10.0.0.1",
		"10.0.0.1:3000":                    "10.0.0.1 https://10.0.0.1:3000 3001 10.0.0.1",
		"DB1.Example.COM.":                 "db1.example.com https://db1.example.com:2379 2380 0.0.0.0",
		"n1:2380:2379":                     "n1 https://n1:2380 2379 0.0.0.0",
		"a=FD00:0::1":                      "a https://[fd00::1]:2379 2380 fd00::1",
		"[fd00::1]":                        "fd00--1 https://[fd00::1]:2379 2380 fd00::1",
		"a=[fd00::1]:3000:4000":            "a https://[fd00::1]:3000 4000 fd00::1",
		"a=::ffff:10.0.0.1":                "a https://10.0.0.1:2379 2380 10.0.0.1",
		"a=localhost,b=127.0.0.1":          "a https://localhost:2379 2380 localhost; b https://127.0.0.1:2389 2390 127.0.0.1",
		"a=127.0.0.1 b=127.0.0.2":          "a https://127.0.0.1:2379 2380 127.0.0.1; b https://127.0.0.2:2379 2380 127.0.0.2",
		"a=host b=host:2379":               "a https://host:2389 2390 0.0.0.0; b https://host:2379 2380 0.0.0.0",
		"a=ip-10-0-0-1.ec2.internal:12379": "a https://ip-10-0-0-1.ec2.internal:12379 12380 0.0.0.0",
	} {
		if got, err := placed(text); got != want || err != nil {
			t.Errorf("%q gives %q, %v", text, got, err)
		}
	}
	for text, want := range map[string]string{
		"":                            "name the members",
		"a=":                          "neither an IP address nor",
		"a=10.0.0.256":                "neither an IP address nor",
		"a=10.0.1":                    "neither an IP address nor",
		"a=10.0.0.1/24":               "neither an IP address nor",
		"a=db..example.com":           "neither an IP address nor",
		"a=bücher.example":            "ASCII",
		"a=0.0.0.0":                   "cannot reach",
		"a=fe80::1%eth0":              "cannot reach",
		"a=fd00::1:2379":              "brackets",
		"a=host:port":                 "an address is",
		"a=http://host:2379":          "members use TLS",
		"a=https://host:2380":         "usually the one for peers",
		"a=host:0":                    "from 1 to 65535",
		"a=host:65535":                "from 1 to 65535",
		"a=host:99999999999999999999": "from 1 to 65535",
		"a=host:7:7":                  "two different ports",
		"../a=host":                   "cannot be a name",
		"=host":                       "cannot be a name",
		"a=one A=two":                 "two members are named",
		"localhost localhost":         "two members are named",
		"a=host:3000 b=host:3001":     "the same port",
		"a=localhost b=10.0.0.2":      "could not reach each other",
	} {
		if _, err := placed(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: want %q, and got %v", text, want, err)
		}
	}
}
