#pragma once

#include <functional>
#include <vector>

#include "io/onnx/proto.hpp"

namespace headrace::onnx {

/// Puts each node after those whose outputs it reads, also from within its subgraphs. Nodes that
/// are in such an order stay as they are. `is_visible` says which names the surrounding graphs
/// already give. Throws for a cycle, and spells it out.
void sort_nodes(std::vector<NodeProto>& nodes,
                const std::function<bool(std::string_view)>& is_visible = {});

}  // namespace headrace::onnx
