// What a server does with its part of a hash table when a script asks: the other end of remote_table.h.
#pragma once

#include "distributed/layout.h"
#include "distributed/message.h"
#include "framework/hash_table.h"

namespace oarlock {

Reply query_table(const HashTable& table, const wire::Query& query);
Reply edit_table(HashTable& table, const Layout& layout, int server, const Request& edit);

}  // namespace oarlock
