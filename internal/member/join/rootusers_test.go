package join

import (
	"strings"
	"testing"
)

const someHash = "$2y$05$abcdefghijklmnopqrstuvABCDEFGHIJKLMNOPQRSTUVWXYZ./012"

func TestRootUsersAsPeopleSaveThem(t *testing.T) {
	clean, err := parseRootUsers("root:" + someHash + "\napi\n")
	if err != nil || len(clean) != 2 || !clean[0].Options.NoPassword || string(clean[1].Password) != someHash || clean[1].Options.NoPassword {
		t.Fatal(clean, err)
	}
	for _, text := range []string{
		"\ufeffroot:" + someHash + "\r\napi\r\n\r\n",
		"# users\n\n  api \nroot : " + someHash,
	} {
		if users, err := parseRootUsers(text); err != nil || fingerprint(users) != fingerprint(clean) {
			t.Errorf("%q gives %v, %v", text, users, err)
		}
	}
	for text, want := range map[string]string{
		"":                      "no line for the user root",
		"api":                   "no line for the user root",
		"root:hunter2":          "line 1 has no bcrypt hash",
		"root:":                 "line 1 has no bcrypt hash",
		"root:" + someHash[:59]: "line 1 has no bcrypt hash",
		"root hunter2":          "line 1 is neither",
		"root\n" + someHash:     "line 2 is neither",
		"root\n\nroot":          "line 3 names a user again",
		"\xff\xfer\x00o\x00":    "UTF-8",
	} {
		if _, err := parseRootUsers(text); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q: want %q, and got %v", text, want, err)
		}
	}
}

func TestServersWithOtherRootUsersFoundNothingTogether(t *testing.T) {
	a := acceptor{self: server{Incarnation: 1, Expect: 3, RootUsers: "one"}}
	for users, declines := range map[string]bool{"one": false, "other": true, "": true} {
		_, r := a.answer(request{From: server{Incarnation: 2, Expect: 3, RootUsers: users}, Step: stepProbe})
		if strings.Contains(r.Declined, "--initial-root-users-file") != declines || (r.Server == nil) != declines {
			t.Errorf("to a server with %q it says %+v", users, r)
		}
	}
}
